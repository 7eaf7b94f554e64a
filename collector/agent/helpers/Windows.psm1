# Every call to Windows, and no logic. Times are UTC. Nothing here reads text that Windows translates.

Set-StrictMode -Version 2
$ErrorActionPreference = 'Stop'

# C# 5, which is what Windows PowerShell compiles.
Add-Type -TypeDefinition @'
using System;
using System.Collections.Generic;
using System.ComponentModel;
using System.Runtime.InteropServices;
using System.Text;

namespace VdiScope {
    // WTS_SESSION_INFOW
    [StructLayout(LayoutKind.Sequential)]
    public struct SessionEntry { public int Id; public IntPtr Station; public int State; }

    // WTSINFOW
    [StructLayout(LayoutKind.Sequential, CharSet = CharSet.Unicode)]
    public struct Session {
        public int State, Id;
        [MarshalAs(UnmanagedType.ByValArray, SizeConst = 6)] public int[] Traffic;
        [MarshalAs(UnmanagedType.ByValTStr, SizeConst = 32)] public string Station;
        [MarshalAs(UnmanagedType.ByValTStr, SizeConst = 17)] public string Domain;
        [MarshalAs(UnmanagedType.ByValTStr, SizeConst = 21)] public string User;
        public long ConnectTime, DisconnectTime, LastInputTime, LogonTime, CurrentTime;
    }

    public class Window { public long Handle; public string Title; }

    // The pointers in Bytes lead into Bytes itself, which was at Address when Windows filled it.
    public class Snapshot { public byte[] Bytes; public long Address; public double Milliseconds; }

    public static class Native {
        const int WTSSessionInfo = 24, SystemProcessInformation = 5;
        const uint STATUS_INFO_LENGTH_MISMATCH = 0xC0000004;
        static byte[] processes = new byte[1 << 20];
        delegate bool Visitor(IntPtr window, IntPtr unused);

        [DllImport("wtsapi32.dll", SetLastError = true)]
        static extern bool WTSEnumerateSessionsW(IntPtr server, int reserved, int version, out IntPtr list, out int count);
        [DllImport("wtsapi32.dll")]
        static extern bool WTSQuerySessionInformationW(IntPtr server, int id, int kind, out IntPtr info, out int size);
        [DllImport("wtsapi32.dll")] static extern void WTSFreeMemory(IntPtr memory);
        [DllImport("ntdll.dll")]
        static extern uint NtQuerySystemInformation(int kind, IntPtr buffer, int size, out int needed);
        [DllImport("user32.dll")] static extern bool EnumWindows(Visitor visit, IntPtr unused);
        [DllImport("user32.dll")] static extern bool IsWindowVisible(IntPtr window);
        [DllImport("user32.dll", CharSet = CharSet.Unicode)]
        static extern int GetWindowTextW(IntPtr window, StringBuilder text, int size);
        [DllImport("user32.dll")] static extern bool PostMessageW(IntPtr window, int message, IntPtr w, IntPtr l);

        public static List<Session> Sessions() {
            IntPtr list, info;
            int count, size;
            if (!WTSEnumerateSessionsW(IntPtr.Zero, 0, 1, out list, out count)) throw new Win32Exception();
            var sessions = new List<Session>();
            for (int i = 0; i < count; i++) {
                int id = Marshal.ReadInt32(list, i * Marshal.SizeOf(typeof(SessionEntry)));
                // It may have ended since it was listed.
                if (!WTSQuerySessionInformationW(IntPtr.Zero, id, WTSSessionInfo, out info, out size)) continue;
                sessions.Add((Session)Marshal.PtrToStructure(info, typeof(Session)));
                WTSFreeMemory(info);
            }
            WTSFreeMemory(list);
            return sessions;
        }

        // One call lists every process, and opens none of them.
        public static Snapshot Processes() {
            while (true) {
                int needed;
                var pinned = GCHandle.Alloc(processes, GCHandleType.Pinned);
                IntPtr address = pinned.AddrOfPinnedObject();
                uint status = NtQuerySystemInformation(SystemProcessInformation, address, processes.Length, out needed);
                pinned.Free();
                if (status == 0) return new Snapshot { Bytes = processes, Address = address.ToInt64() };
                if (status != STATUS_INFO_LENGTH_MISMATCH)
                    throw new InvalidOperationException("Windows refused the list of processes: 0x" + status.ToString("X8"));
                // More may have started by the next try.
                processes = new byte[Math.Max(needed, processes.Length) / 4 * 5];
            }
        }

        public static List<Window> Windows() {
            var windows = new List<Window>();
            EnumWindows((window, unused) => {
                var title = new StringBuilder(512);
                if (IsWindowVisible(window) && GetWindowTextW(window, title, title.Capacity) > 0)
                    windows.Add(new Window { Handle = window.ToInt64(), Title = title.ToString() });
                return true;
            }, IntPtr.Zero);
            return windows;
        }

        public static void Close(long window) {
            const int WM_CLOSE = 0x10;
            PostMessageW(new IntPtr(window), WM_CLOSE, IntPtr.Zero, IntPtr.Zero);
        }
    }
}
'@

function Get-UtcNow { [datetime]::UtcNow }

function Get-SteadyMilliseconds { [Diagnostics.Stopwatch]::GetTimestamp() * 1000.0 / [Diagnostics.Stopwatch]::Frequency }

# Id, State (WTS_CONNECTSTATE_CLASS), Station, Domain, User, and LogonTime as a FILETIME or 0.
function Get-WindowsSession { [VdiScope.Native]::Sessions() }

# A chain of SYSTEM_PROCESS_INFORMATION, which holds no command line and no window title.
function Get-ProcessSnapshot {
    $snapshot = [VdiScope.Native]::Processes()
    $snapshot.Milliseconds = Get-SteadyMilliseconds
    $snapshot
}

function Get-StartedProcess([string[]] $Name) {
    Get-Process -Name $Name -ErrorAction Ignore | Where-Object StartTime | ForEach-Object {
        [pscustomobject]@{ Name = $_.Name; Id = $_.Id; SessionId = $_.SessionId; Time = $_.StartTime.ToUniversalTime() }
    }
}

# Winlogon logs event 811 as it tells a subscriber of something, and 812 when that one is done.
function Get-WinlogonEventXml([int] $ProcessId) {
    $filter = "*[System[(EventID=811 or EventID=812) and Execution[@ProcessID=$ProcessId]]]"
    Get-WinEvent -LogName 'Microsoft-Windows-Winlogon/Operational' -FilterXPath $filter -MaxEvents 200 -ErrorAction Ignore |
        ForEach-Object { $_.ToXml() }
}

function Get-FixedDrive {
    [IO.DriveInfo]::GetDrives() | Where-Object { $_.DriveType -eq 'Fixed' -and $_.IsReady } | ForEach-Object {
        [pscustomobject]@{ Root = $_.Name; FreeBytes = $_.TotalFreeSpace }
    }
}

function Get-OwnSession {
    [pscustomobject]@{
        Id   = [Diagnostics.Process]::GetCurrentProcess().SessionId
        User = [Security.Principal.WindowsIdentity]::GetCurrent().Name
    }
}

function Get-Window { [VdiScope.Native]::Windows() }

function Close-Window([long] $Handle) { [VdiScope.Native]::Close($Handle) }

function Start-Program([string] $Path, [string] $Arguments) {
    $start = [Diagnostics.ProcessStartInfo]::new($Path, $Arguments)
    $start.UseShellExecute = $true
    $null = [Diagnostics.Process]::Start($start)
}

function Restart-AppvClient { Restart-Service -Name AppVClient -Force -WarningAction SilentlyContinue }
