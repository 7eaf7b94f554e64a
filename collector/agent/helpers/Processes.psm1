# The heaviest programs of each session, and one line for the rest, once a minute.

Set-StrictMode -Version 2
Import-Module "$PSScriptRoot/LineProtocol.psm1", "$PSScriptRoot/Windows.psm1"

# What is done for each process is C# 5, since a host can have thousands. PowerShell handles only the lines sent.
Add-Type -TypeDefinition @'
using System;
using System.Collections.Generic;
using System.Runtime.InteropServices;
using System.Text;

namespace VdiScope {
    // SYSTEM_PROCESS_INFORMATION, as far as it is needed.
    [StructLayout(LayoutKind.Sequential)]
    public struct ProcessEntry {
        public int Next, Threads;
        public long PrivateWorkingSet, Faults, Cycles, CreateTime, UserTime, KernelTime;
        public ushort NameBytes, NameRoom;
        public IntPtr Name, Priority, Id, ParentId;
        public int Handles, SessionId;
        public IntPtr Key, PeakVirtual, Virtual, PageFaults, PeakWorkingSet, WorkingSet;
        public IntPtr PeakPagedPool, PagedPool, PeakNonpagedPool, NonpagedPool;
        public UIntPtr PrivateBytes, PeakPrivateBytes, PrivatePages;
        public long Reads, Writes;
    }

    // All the processes of one name in one session. Cpu is 100 for each busy logical CPU.
    public class Program {
        public int SessionId;
        public string Name;
        public double Cpu, IoPerSecond;
        public long PrivateBytes, Handles;

        public void Add(Program other) {
            Cpu += other.Cpu;
            IoPerSecond += other.IoPerSecond;
            PrivateBytes += other.PrivateBytes;
            Handles += other.Handles;
        }
    }

    public class ProcessMeter {
        // Services run in session 0, which therefore has three times as many places.
        const int ServicesFactor = 3;
        Dictionary<long, ProcessEntry> before;
        double millisecondsBefore;

        // What was used since the last call. The first call only notes where each process stands.
        public List<Program> Heaviest(byte[] bytes, long address, double milliseconds) {
            var now = Entries(bytes);
            var sessions = new SortedDictionary<int, Dictionary<string, Program>>();
            double seconds = (milliseconds - millisecondsBefore) / 1000;
            if (before != null && seconds > 0) {
                foreach (ProcessEntry entry in now.Values) {
                    Program used = Used(entry, seconds), known;
                    used.Name = Encoding.Unicode.GetString(bytes, (int)(entry.NameBytes == 0 ? 0 : entry.Name.ToInt64() - address), entry.NameBytes);
                    if (!sessions.ContainsKey(entry.SessionId))
                        sessions[entry.SessionId] = new Dictionary<string, Program>(StringComparer.OrdinalIgnoreCase);
                    if (sessions[entry.SessionId].TryGetValue(used.Name, out known)) known.Add(used);
                    else sessions[entry.SessionId][used.Name] = used;
                }
            }
            before = now;
            millisecondsBefore = milliseconds;
            var lines = new List<Program>();
            foreach (var session in sessions) lines.AddRange(Chosen(session.Key, new List<Program>(session.Value.Values)));
            return lines;
        }

        static Dictionary<long, ProcessEntry> Entries(byte[] bytes) {
            var entries = new Dictionary<long, ProcessEntry>();
            var pinned = GCHandle.Alloc(bytes, GCHandleType.Pinned);
            try {
                for (int at = 0, next = -1; next != 0; at += next) {
                    var entry = (ProcessEntry)Marshal.PtrToStructure(IntPtr.Add(pinned.AddrOfPinnedObject(), at), typeof(ProcessEntry));
                    // Process 0 is Idle, which is spare time.
                    if (entry.Id != IntPtr.Zero) entries[entry.Id.ToInt64()] = entry;
                    next = entry.Next;
                }
            } finally { pinned.Free(); }
            return entries;
        }

        Program Used(ProcessEntry entry, double seconds) {
            ProcessEntry last;
            // Windows reuses ids. All that a new process has used, it used since the last call.
            if (!before.TryGetValue(entry.Id.ToInt64(), out last) || last.CreateTime != entry.CreateTime) last = new ProcessEntry();
            return new Program {
                SessionId = entry.SessionId,
                Cpu = (entry.UserTime + entry.KernelTime - last.UserTime - last.KernelTime) / 1e5 / seconds,
                IoPerSecond = (entry.Reads + entry.Writes - last.Reads - last.Writes) / seconds,
                PrivateBytes = (long)entry.PrivateBytes.ToUInt64(),
                Handles = entry.Handles
            };
        }

        // At most six programs and the rest, which has no name.
        static List<Program> Chosen(int sessionId, List<Program> programs) {
            int places = sessionId == 0 ? ServicesFactor : 1;
            var chosen = new List<Program>();
            Choose(programs, chosen, each => each.Cpu, 2, 2 * places);
            Choose(programs, chosen, each => each.PrivateBytes, 100 << 20, 2 * places);
            Choose(programs, chosen, each => each.IoPerSecond, 20, places);
            Choose(programs, chosen, each => each.Handles, 2000, places);
            var rest = new Program { SessionId = sessionId };
            foreach (Program each in programs) if (!chosen.Contains(each)) rest.Add(each);
            if (programs.Count > chosen.Count) chosen.Add(rest);
            return chosen;
        }

        static void Choose(List<Program> programs, List<Program> chosen, Func<Program, double> use, double least, int places) {
            var heavy = programs.FindAll(each => each.Name != "" && use(each) >= least);
            heavy.Sort((one, other) => use(other).CompareTo(use(one)));
            foreach (Program each in heavy.GetRange(0, Math.Min(places, heavy.Count)))
                if (!chosen.Contains(each)) chosen.Add(each);
        }
    }
}
'@

$Meter = [VdiScope.ProcessMeter]::new()
$script:LastMinute = $null

function Get-ProcessLine([datetime] $Now) {
    $minute = $Now.Ticks - $Now.Ticks % [timespan]::TicksPerMinute
    if ($minute -eq $script:LastMinute) { return }
    $script:LastMinute = $minute
    $snapshot = Get-ProcessSnapshot
    foreach ($program in $Meter.Heaviest($snapshot.Bytes, $snapshot.Address, $snapshot.Milliseconds)) {
        $fields = @{
            cpu           = [math]::Round($program.Cpu, 2)
            private_bytes = $program.PrivateBytes
            io_per_s      = [math]::Round($program.IoPerSecond, 1)
            handles       = $program.Handles
        }
        Format-Line vdi_process @{ session_id = $program.SessionId; process = $program.Name } $fields $Now
    }
}

Export-ModuleMember -Function Get-ProcessLine
