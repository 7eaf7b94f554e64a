<#
.SYNOPSIS
Prints the sessions, new logons, heaviest programs and PVS write cache as line protocol, once for each line of input.
.DESCRIPTION
Telegraf's execd input keeps it running and sends a line at every collection.
To try it, run it as an administrator and press Enter. Programs come once a minute, from the second minute.
#>
Set-StrictMode -Version 2
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'
Import-Module ('LineProtocol', 'Windows', 'Sessions', 'Processes', 'PvsCache' | ForEach-Object { "$PSScriptRoot/$_.psm1" })

$output = [Console]::OpenStandardOutput()

# One part's failure costs only its own lines. Telegraf logs what starts with "E! " as an error.
function Send-Part([string] $Name, [scriptblock] $Lines) {
    try { Write-Line $output (& $Lines) }
    catch { [Console]::Error.WriteLine("E! ${Name}: $($_.Exception.Message)") }
}

while ($null -ne [Console]::In.ReadLine()) {
    $now = Get-UtcNow
    $script:sessions = @()
    Send-Part sessions {
        $script:sessions = @(Get-UserSession)
        Get-SessionLine $script:sessions $now
    }
    Send-Part logons { Get-LogonLine $script:sessions $now }
    Send-Part processes { Get-ProcessLine $now }
    Send-Part 'PVS cache' { Get-PvsCacheLine $now }
}
