"""Writes simulated binary Performance Monitor logs, as docs/binary-log.md describes them."""

import struct
from datetime import datetime, timedelta
from typing import NamedTuple

SECOND = 10_000_000
GUID = bytes.fromhex("b33b3f933e940d499ced3cbb14c14479")
# Counter types, as winperf.h has them.
COUNT, LARGE_COUNT, RATE = 0x00010000, 0x00010100, 0x10410400
TIMER, INVERSE_TIMER, PRECISION_TIMER = 0x20510500, 0x21510500, 0x20570500
FRACTION, AVERAGE_SECONDS, ELAPSED = 0x20020400, 0x30020400, 0x30240500
FRACTION_BASE, AVERAGE_BASE, TIMESTAMP_BASE = 0x40030403, 0x40030402, 0x40030500
# The bias, then the month, weekday, week and hour of the change to standard time and to daylight time.
UTC_ZONE = (0, None, None)
BERLIN = (-60, (10, 0, 5, 3), (3, 0, 5, 2))
SYDNEY = (-600, (4, 0, 1, 3), (10, 0, 1, 2))


class Entry(NamedTuple):
    object: str
    instance: str | None
    counter: str
    type: int = COUNT
    frequency: int = SECOND
    host: str = "RDS01"


def filetime(time):
    return (
        (time.replace(tzinfo=None) - datetime.fromisoformat("1601-01-01")) // timedelta(microseconds=1) * 10
    )


def _text(text):
    return f"{text}\0".encode("utf-16-le")


def _padded(data):
    return data + bytes(-len(data) % 8)


def block(kind, body):
    return b"BL\x03" + struct.pack("<BI", kind, 8 + len(body)) + body


def one(count, base=0, status=0):
    return block(1, struct.pack("<IQ4xqqI4x", status, 0, count, base, 1))


def each(readings):
    """`readings` are (instance, count, base)."""
    items, names = b"", b""
    for name, count, base in readings:
        items += struct.pack("<IIqq", 24 + 24 * len(readings) + len(names), 1, count, base)
        names += _text(name)
    return block(2, _padded(struct.pack("<II8xQ", 24 + len(items + names), len(readings), 0) + items + names))


def perf_object(index, counters, instances, *, time=0, frequency=SECOND):
    """`counters` are (name index, type). `instances` are (name, values), with None for no instances.

    A name may be (parent object's index, parent's place, name).
    """
    sizes = [8 if kind & 0x100 else 4 for _, kind in counters]
    definitions = b"".join(
        struct.pack("<II20xIII", 40, name, kind, size, 8 + 8 * place)
        for place, ((name, kind), size) in enumerate(zip(counters, sizes, strict=True))
    )
    body = b""
    for name, values in instances:
        if name is not None:
            parent, place, own = name if isinstance(name, tuple) else (0, 0, name)
            text = _text(own)
            body += struct.pack("<IIIiII", 24 + len(_padded(text)), parent, place, -1, 24, len(text))
            body += _padded(text)
        body += struct.pack(f"<I4x{len(values)}Q", 8 + 8 * len(values), *values)
    count = -1 if instances and instances[0][0] is None else len(instances)
    end = 64 + len(definitions)
    header = struct.pack(
        "<IIII16xI4xiIqq", end + len(body), end, 64, index, len(counters), count, 0, time, frequency
    )
    return header + definitions + body


def whole(objects, utc, *, ticks=0, frequency=SECOND):
    body = b"".join(objects)
    header = "PERF".encode("utf-16-le") + struct.pack(
        "<12xIII24xqqq8x", 88 + len(body), 88, len(objects), ticks, frequency, utc
    )
    return block(5, header + body)


class Log:
    """`buffers` holds those that are full, and may be emptied on the way."""

    def __init__(self, *, zone=UTC_ZONE, buffer_size=4096, fragment=1000, pointer_size=8, circular=False):
        self.log_id = bytes(16)
        self._size, self._fragment, self._written = buffer_size, fragment, 0
        self._form = 0x14 if pointer_size == 8 else 0x0A
        bias, *changes = zone
        rules = [struct.pack("<8H", 0, *(change or (0, 0, 0, 0)), 0, 0, 0) for change in changes]
        information = struct.pack("<i64x16si64x16si", bias, rules[0], 0, rules[1], -60)
        header = struct.pack("<I28xI8xII", buffer_size, 2 if circular else 1, pointer_size, 0)
        header = header.ljust(0x48 if pointer_size == 8 else 0x40, b"\0") + information
        self._events = _padded(struct.pack("<HBBH26x", 2, pointer_size // 4, 0xC0, 32 + len(header)) + header)
        self.buffers = []
        self.flush()

    def flush(self):
        used = 0x48 + len(self._events)
        header = struct.pack("<I12xQ24xI20x", self._size, self._written, used)
        self.buffers.append((header + self._events).ljust(self._size, b"\xff"))
        self._events, self._written = b"", self._written + 1

    def record(self, kind, payload, time=0):
        parts = [payload[at : at + self._fragment] for at in range(0, len(payload), self._fragment)]
        for number, part in enumerate(parts, 1):
            header = struct.pack("<HBBB11xQ", 72 + len(part), self._form, 0xC0, kind, time)
            event = _padded(
                header + GUID + bytes(8) + self.log_id + struct.pack("<II", number, len(parts)) + part
            )
            if 0x48 + len(self._events) + len(event) > self._size:
                self.flush()
            self._events += event
        return self

    def names(self, names, host="RDS01"):
        pairs = b"".join(_text(index) + _text(name) for index, name in names.items())
        return self.record(0x24, _text(rf"\\{host}") + pairs)

    def counters(self, *entries):
        payload = bytes.fromhex("ff06000008000200")
        for entry in entries:
            texts, offsets = b"", []
            for name in (rf"\\{entry.host}", entry.object, entry.instance, None, entry.counter):
                offsets.append(-1 if name is None else len(texts))
                texts += b"" if name is None else _text(name)
            flags = (entry.instance == "*") | (entry.counter == "*") << 4
            fields = struct.pack(
                "<II4xIq4x4iIi",
                52 + len(texts),
                flags,
                entry.type,
                entry.frequency,
                *offsets[:4],
                0,
                offsets[4],
            )
            payload += fields + texts
        return self.record(0x20, payload)

    def sample(self, local_time, *blocks):
        return self.record(0x22, block(0, b"".join(blocks)), filetime(local_time))

    def bytes(self):
        if self._events:
            self.flush()
        return b"".join(self.buffers)


def busy_machine(start, minutes, percent=97, host="RDS01"):
    """A log of `percent` CPU, with a sample each minute."""
    log = Log().counters(Entry("Processor", "_Total", "% Processor Time", INVERSE_TIMER, host=host))
    for minute in range(minutes):
        time = start + timedelta(minutes=minute)
        log.sample(time, one(minute * 60 * SECOND * (100 - percent) // 100, filetime(time)))
    return log.bytes()
