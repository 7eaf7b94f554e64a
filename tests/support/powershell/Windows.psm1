# Stands in for the helpers' Windows.psm1. It plays back machine.json, which a test writes beside it,
# on a clock that moves only when it is read or slept on, and notes what it was asked to do in calls.txt.

$Machine = Get-Content "$PSScriptRoot/machine.json" -Raw | ConvertFrom-Json
if ((Get-Culture).Name -ne 'de-DE') { throw "The culture is $((Get-Culture).Name), not German." }
$script:Reads, $script:Launches, $script:Elapsed, $script:ShowsAt = 0, 0, 0, $null

function Add-Call([string] $Text) { Add-Content "$PSScriptRoot/calls.txt" $Text }
function Get-Now { [datetime]::FromFileTimeUtc($Machine.now).AddSeconds(20 * ($script:Reads - 1)) }

function Get-UtcNow { $script:Reads++; Get-Now }
function Get-SteadyMilliseconds { $script:Elapsed }
function Start-Sleep([int] $Milliseconds, [int] $Seconds) { $script:Elapsed += $Milliseconds + 1000 * $Seconds }

function Get-WindowsSession { $Machine.sessions }

function Get-StartedProcess([string[]] $Name) {
    $Machine.processes | Where-Object Name -In $Name |
        Select-Object Name, Id, SessionId, @{ Name = 'Time'; Expression = { [datetime]::FromFileTimeUtc($_.Time) } } |
        Where-Object Time -LE (Get-Now)
}

# The files processes-0.bin and so on are the machine's processes in each minute. The last one stays.
function Get-ProcessSnapshot {
    $minutes = [int][math]::Floor(($script:Reads - 1) / 3)
    $file = Get-ChildItem "$PSScriptRoot/processes-*.bin" | Sort-Object Name | Select-Object -First ($minutes + 1) | Select-Object -Last 1
    # An entry of zeros is Idle, with none after it.
    $bytes = [byte[]]::new(256)
    if ($file) { $bytes = [IO.File]::ReadAllBytes($file.FullName) }
    [pscustomobject]@{ Bytes = $bytes; Address = 0x10000; Milliseconds = 20000 * $script:Reads }
}

function Get-WinlogonEventXml([int] $ProcessId) { $Machine.events | Where-Object { $_ -match "ProcessID='$ProcessId'" } }

function Get-FixedDrive {
    if ($Machine.drives -is [string]) { throw $Machine.drives }
    $Machine.drives
}

function Get-OwnSession { $Machine.own }

function Start-Program([string] $Path, [string] $Arguments) {
    if ($Path -like '*missing*') { throw 'Das System kann die angegebene Datei nicht finden.' }
    Add-Call "start $Path $Arguments"
    $script:ShowsAt = $script:Elapsed + $Machine.launch_ms[$script:Launches++]
}

# A window with the same title is open all along.
function Get-Window {
    [pscustomobject]@{ Handle = 1; Title = $Machine.title }
    if ($null -eq $script:ShowsAt) { return }
    [pscustomobject]@{ Handle = 2; Title = 'Wird geladen' }
    if ($script:Elapsed -ge $script:ShowsAt) { [pscustomobject]@{ Handle = 3; Title = $Machine.title } }
}

function Close-Window([long] $Handle) { Add-Call "close $Handle"; $script:ShowsAt = $null }
function Restart-AppvClient { Add-Call 'restart' }
