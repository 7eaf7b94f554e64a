// Stands for a fleet of Telegraf agents, and prints what it did as JSON.
//
//	agents make -file F ...   writes request bodies, each after its length
//	agents send -file F ...   sends them as fast as they are answered
//	agents live ...           sends the present, with a connection for each agent
package main

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"
)

var (
	file        = flag.String("file", "", "the file of bodies")
	address     = flag.String("address", "", "the server's HOST:PORT")
	token       = flag.String("token", "", "the write token")
	connections = flag.Int("connections", 1, "for send")
	sharing     = flag.Int("sharing", 1, "for live: agents on each connection")
	seed        = flag.Uint64("seed", 1, "")
	hosts       = flag.Int("hosts", 1, "")
	seats       = flag.Int("seats", 10, "the most sessions on a host")
	catalogOnly = flag.Bool("catalog", false, "only the machines' counters that the catalog reads")
	start       = flag.Uint64("start", 0, "the first collection, in seconds since 1970")
	ahead       = flag.Int64("ahead", 0, "for live: seconds by which the agents' clocks are ahead")
	seconds     = flag.Uint64("seconds", 60, "")
	interval    = flag.Uint64("interval", 10, "seconds between collections")
	batchLines  = flag.Int("lines", 0, "for make: lines in a body, or 0 for one body a collection")
)

func main() {
	commands := map[string]func(fleet) any{"make": makeBodies, "send": sendBodies, "live": sendLive}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		log.Fatal("say make, send or live")
	}
	check(flag.CommandLine.Parse(os.Args[2:]))
	check(json.NewEncoder(os.Stdout).Encode(commands[os.Args[1]](fleet{*seed, *seats, *catalogOnly})))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func pack(packer *gzip.Writer, text []byte) []byte {
	var body bytes.Buffer
	packer.Reset(&body)
	must(packer.Write(text))
	check(packer.Close())
	return body.Bytes()
}

func makeBodies(f fleet) any {
	out := bufio.NewWriter(must(os.Create(*file)))
	packer := gzip.NewWriter(nil)
	var all totals
	var text []byte
	lines := 0
	flush := func() {
		body := pack(packer, text)
		must(out.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...)))
		text, lines = text[:0], 0
	}
	for second := *start; second < *start+*seconds; second += *interval {
		for machine := range *hosts {
			before, made := len(text), totals{}
			text, made = f.collect(text, machine, second)
			all.add(made)
			if lines += bytes.Count(text[before:], []byte("\n")); lines >= *batchLines {
				flush()
			}
		}
	}
	if lines > 0 {
		flush()
	}
	check(out.Flush())
	return all
}

type client struct {
	sync.Mutex
	conn    net.Conn
	reader  *bufio.Reader
	retries int
}

// Sends a body until it is taken. Like Telegraf, it sends in chunks and tries again after 503.
func (c *client) post(body []byte) {
	if c.conn == nil {
		c.conn = must(net.Dial("tcp", *address))
		c.reader = bufio.NewReaderSize(c.conn, 512)
	}
	head := fmt.Appendf(nil, "POST /write?db=bench HTTP/1.1\r\nHost: %s\r\nAuthorization: Token %s\r\n"+
		"Content-Type: text/plain; charset=utf-8\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n",
		*address, *token, len(body))
	must((&net.Buffers{head, body, []byte("\r\n0\r\n\r\n")}).WriteTo(c.conn))
	reply := must(http.ReadResponse(c.reader, nil))
	message := must(io.ReadAll(reply.Body))
	if reply.Close {
		c.conn.Close()
		c.conn = nil
	}
	if reply.StatusCode == http.StatusServiceUnavailable {
		c.retries++
		time.Sleep(time.Second)
		c.post(body)
	} else if reply.StatusCode != http.StatusNoContent {
		log.Fatalf("%s: %s", reply.Status, message)
	}
}

func sendBodies(fleet) any {
	bodies := make(chan []byte, *connections)
	var senders sync.WaitGroup
	for range *connections {
		senders.Add(1)
		go func() {
			defer senders.Done()
			var c client
			for body := range bodies {
				c.post(body)
			}
		}()
	}
	in := bufio.NewReader(must(os.Open(*file)))
	sent := 0
	for ; ; sent++ {
		var length uint32
		err := binary.Read(in, binary.LittleEndian, &length)
		if err == io.EOF {
			break
		}
		check(err)
		body := make([]byte, length)
		must(io.ReadFull(in, body))
		bodies <- body
	}
	close(bodies)
	senders.Wait()
	return map[string]int{"requests": sent}
}

// A wait counts from when the request was due, so a slow answer also shows in those that it holds up.
func sendLive(f fleet) any {
	type scratch struct {
		packer *gzip.Writer
		text   []byte
	}
	// The fastest level leaves the machine to the server.
	scratches := make(chan *scratch, 1)
	scratches <- &scratch{packer: must(gzip.NewWriterLevel(nil, gzip.BestSpeed))}
	var result struct {
		totals
		Retries int     `json:"retries"`
		P99     float64 `json:"p99_seconds"`
		Longest float64 `json:"longest_seconds"`
	}
	var waits []float64
	var agents sync.WaitGroup
	var tally sync.Mutex
	first := (uint64(time.Now().Unix()) / *interval + 1) * *interval
	if *start > 0 {
		first = *start
	}
	clients := make([]client, *hosts)
	for machine := range *hosts {
		agents.Add(1)
		go func() {
			defer agents.Done()
			c := &clients[machine / *sharing]
			jitter := time.Duration(uniform(f.seed, uint64(machine)) * float64(*interval) * 1e9)
			for second := first; second < first+*seconds; second += *interval {
				due := time.Unix(int64(second)-*ahead, 0).Add(jitter)
				time.Sleep(time.Until(due))
				s, made := <-scratches, totals{}
				s.text, made = f.collect(s.text[:0], machine, second)
				body := pack(s.packer, s.text)
				scratches <- s
				c.Lock()
				c.retries = 0
				c.post(body)
				tally.Lock()
				result.add(made)
				result.Retries += c.retries
				waits = append(waits, time.Since(due).Seconds())
				tally.Unlock()
				c.Unlock()
			}
		}()
	}
	agents.Wait()
	slices.Sort(waits)
	result.P99, result.Longest = waits[len(waits)*99/100], waits[len(waits)-1]
	return result
}
