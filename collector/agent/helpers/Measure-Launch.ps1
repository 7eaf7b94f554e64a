<#
.SYNOPSIS
Starts a program and times it until a new window with the given title shows.
.DESCRIPTION
Run it in a test account's session. It prints each launch as line protocol, and adds it to the file
that the agent sends. A launch that cannot start or that times out is recorded as a failure, and ends
the run with exit code 1.
.PARAMETER Name
What to call the application in vdiscope.
.PARAMETER WindowTitle
The whole title, in any letter case. * stands for any text.
.PARAMETER Cold
Restart the App-V client before each launch, which ends every virtual application on the machine
and needs an administrator. Without it a launch counts as warm, so one that is not timed comes first.
.PARAMETER First
The caller knows that nothing is cached, as after a reboot: the first launch is timed, and is cold.
.EXAMPLE
powershell -ExecutionPolicy Bypass -File .\Measure-Launch.ps1 -Name Ledger -Path C:\Apps\ledger.exe -WindowTitle 'Ledger - *' -Count 30
#>
[CmdletBinding()]
param(
    [Parameter(Mandatory)] [string] $Name,
    [Parameter(Mandatory)] [string] $Path,
    [Parameter(Mandatory)] [string] $WindowTitle,
    [string] $Arguments,
    [switch] $Cold,
    [switch] $First,
    [ValidateRange(1, 10000)] [int] $Count = 1,
    [ValidateRange(1, 3600)] [int] $TimeoutSeconds = 300,
    [ValidateRange(0, 3600)] [int] $PauseSeconds = 5,
    [string] $OutFile
)
Set-StrictMode -Version 2
$ErrorActionPreference = 'Stop'
Import-Module "$PSScriptRoot/LineProtocol.psm1", "$PSScriptRoot/Windows.psm1"

$PollMilliseconds = 25
# Titles often hold brackets, which -like would read as a set of letters.
$titlePattern = '^' + [regex]::Escape($WindowTitle).Replace('\*', '.*') + '$'

function Find-Window { Get-Window | Where-Object Title -Match $titlePattern | ForEach-Object Handle }

function Invoke-Launch {
    $before = @(Find-Window)
    $started = Get-SteadyMilliseconds
    try { Start-Program $Path $Arguments }
    catch { return @{ Ms = $null; Problem = "$Path did not start: $($_.Exception.Message)" } }
    while ($true) {
        $new = @(Find-Window | Where-Object { $_ -notin $before })
        $ms = [math]::Round([double]((Get-SteadyMilliseconds) - $started), 1)
        if ($new -or $ms -ge $TimeoutSeconds * 1000) { break }
        Start-Sleep -Milliseconds $PollMilliseconds
    }
    if (-not $new) { return @{ Ms = $ms; Problem = "No new window was titled '$WindowTitle' after $TimeoutSeconds s." } }
    $new | ForEach-Object { Close-Window $_ }
    @{ Ms = $ms; Problem = $null }
}

if (-not $OutFile) { $OutFile = "$PSScriptRoot/../launches.lp" }
$target = $ExecutionContext.SessionState.Path.GetUnresolvedProviderPathFromPSPath($OutFile)
# Opened first, so that a lack of rights shows before any launch. Telegraf has it open too.
[IO.File]::Open($target, 'Append', 'Write', 'ReadWrite').Dispose()
$session = Get-OwnSession

function Save-Launch($Launch, $IsCold) {
    $tags = @{
        kind = 'appv_launch'; name = $Name; method = 'window title'; session_id = $session.Id
        cold = "$IsCold".ToLowerInvariant()
    }
    $line = Format-Line vdi_timing $tags @{ ms = $Launch.Ms; ok = -not $Launch.Problem; user = $session.User } (Get-UtcNow)
    $file = [IO.File]::Open($target, 'Append', 'Write', 'ReadWrite')
    try { Write-Line $file $line } finally { $file.Dispose() }
    $line
}

# Round 0 fills the caches. It is recorded only if it fails, as neither cold nor warm.
$firstRound = if ($Cold -or $First) { 1 } else { 0 }
foreach ($round in $firstRound..$Count) {
    if ($Cold) { Restart-AppvClient }
    if ($Cold -or $round -gt $firstRound) { Start-Sleep -Seconds $PauseSeconds }
    $launch = Invoke-Launch
    if ($round) { Save-Launch $launch ($Cold -or ($First -and $round -eq 1)) }
    elseif ($launch.Problem) { Save-Launch $launch $null }
    # A window that came late would be taken for the next launch's.
    if ($launch.Problem) {
        [Console]::Error.WriteLine($launch.Problem)
        exit 1
    }
}
