<#
.SYNOPSIS
Installs Telegraf and vdiscope's helpers as the service vdiscope-agent, in a golden image or on one machine.
.DESCRIPTION
Run it as an administrator. Run it again to upgrade, or to change the configuration or the token.
The service starts at the next boot. It keeps no name or state of this machine, so each clone reports as itself.
.PARAMETER Telegraf
telegraf.exe, from InfluxData's archive for Windows.
.PARAMETER Config
The file from `vdiscope export telegraf`.
.PARAMETER Helpers
The folder from `vdiscope export helpers`. Session hosts and desktops need it.
.PARAMETER Token
The write token. Without it, VDISCOPE_WRITE_TOKEN is used, or else you are asked.
.PARAMETER LaunchAccount
An account or group that may record launches with Measure-Launch.ps1.
.PARAMETER Start
Start the service now. Leave this out in an image.
.EXAMPLE
powershell -ExecutionPolicy Bypass -File .\Install-Agent.ps1 -Telegraf .\telegraf.exe -Config .\session-host.conf -Helpers .\helpers
#>
[CmdletBinding()]
param(
    [Parameter(Mandatory)] [string] $Telegraf,
    [Parameter(Mandatory)] [string] $Config,
    [string] $Helpers,
    [securestring] $Token,
    [string] $LaunchAccount,
    [string] $Folder = 'C:\Program Files\vdiscope-agent',
    [switch] $Start
)
Set-StrictMode -Version 2
$ErrorActionPreference = 'Stop'

$Service = 'vdiscope-agent'
$ServiceKey = "HKLM:\SYSTEM\CurrentControlSet\Services\$Service"
$EventSourceKey = 'HKLM:\SYSTEM\CurrentControlSet\Services\EventLog\Application\telegraf'
$Folder = $ExecutionContext.SessionState.Path.GetUnresolvedProviderPathFromPSPath($Folder)

function Invoke-Program([string] $Program, [string[]] $Arguments) {
    $said = & $Program @Arguments
    if ($LASTEXITCODE) { throw "$Program ended with code ${LASTEXITCODE}: $said" }
}

# Everything is checked before anything is changed.
if (-not (Test-Path -LiteralPath $Telegraf -PathType Leaf)) { throw "There is no file $Telegraf." }
$settings = Get-Content -LiteralPath $Config -Raw -Encoding UTF8
if ($settings -notmatch 'inputs\.win_perf_counters') { throw "$Config is not a configuration for a Windows role." }
$needsHelpers = $settings -match 'Watch-Machine\.ps1'
if ($needsHelpers) {
    if (-not ($Helpers -and (Test-Path -LiteralPath (Join-Path $Helpers Watch-Machine.ps1)))) {
        throw "$Config runs the helpers. Give -Helpers the folder that 'vdiscope export helpers' wrote."
    }
    $named = '"' + $Folder.Replace('\', '/').TrimEnd('/') + '/helpers/'
    if ($settings.IndexOf($named, [StringComparison]::OrdinalIgnoreCase) -lt 0) {
        throw "$Config was exported for another folder. Export it with --folder '$Folder'."
    }
}
foreach ($select in [regex]::Matches($settings, '<Select Path="([^"]+)"')) {
    $log = $select.Groups[1].Value
    if (-not (Get-WinEvent -ListLog $log -ErrorAction Ignore)) {
        throw "This machine has no event log $log, so Telegraf would not start. For App-V's logs, export without --appv."
    }
}
if ($Token) { $secret = [Net.NetworkCredential]::new('', $Token).Password }
elseif ($env:VDISCOPE_WRITE_TOKEN) { $secret = $env:VDISCOPE_WRITE_TOKEN }
else { $secret = [Net.NetworkCredential]::new('', (Read-Host 'Write token' -AsSecureString)).Password }
if (-not $secret.Trim()) { throw 'The write token is empty.' }

$installed = Get-Service -Name $Service -ErrorAction Ignore
$wasRunning = $installed -and $installed.Status -eq 'Running'
if ($wasRunning) { Stop-Service -Name $Service }

# The service runs what is here as SYSTEM, so users may only read it. SIDs, because group names are translated.
$null = New-Item -ItemType Directory -Path $Folder -Force
Invoke-Program icacls.exe @(
    $Folder, '/inheritance:r', '/grant:r', '*S-1-5-18:(OI)(CI)F', '*S-1-5-32-544:(OI)(CI)F', '*S-1-5-32-545:(OI)(CI)RX'
)
$program, $configFile, $launches = 'telegraf.exe', 'telegraf.conf', 'launches.lp' | ForEach-Object { Join-Path $Folder $_ }
Copy-Item -LiteralPath $Telegraf -Destination $program -Force
# Windows PowerShell's ">" saves UTF-16, which Telegraf cannot read.
[IO.File]::WriteAllText($configFile, $settings)
if ($needsHelpers) {
    $target = New-Item -ItemType Directory -Path (Join-Path $Folder helpers) -Force
    # A downloaded script carries a mark that stops it from running.
    Get-ChildItem -LiteralPath $Helpers -File | Copy-Item -Destination $target.FullName -Force -PassThru | Unblock-File
    [IO.File]::WriteAllText($launches, '')
    if ($LaunchAccount) { Invoke-Program icacls.exe @($launches, '/grant', "${LaunchAccount}:W") }
}

if (-not $installed) {
    Invoke-Program $program @(
        '--service-name', $Service, '--config', $configFile,
        'service', 'install', '--display-name', 'vdiscope agent', '--auto-restart', '--restart-delay', '30s'
    )
}
# Telegraf registers the service's name as an event source, but logs as "telegraf". Event Viewer needs that one too.
if (-not (Test-Path -Path $EventSourceKey)) {
    $null = New-Item -Path $EventSourceKey
    $null = New-ItemProperty -Path $EventSourceKey -Name EventMessageFile -PropertyType ExpandString `
        -Value '%SystemRoot%\System32\EventCreate.exe'
    $null = New-ItemProperty -Path $EventSourceKey -Name TypesSupported -PropertyType DWord -Value 7
}
# Users can read a service's key. It is closed to them before the token goes in.
$access = Get-Acl -Path $ServiceKey
$access.SetSecurityDescriptorSddlForm('D:P(A;CI;KA;;;SY)(A;CI;KA;;;BA)', 'Access')
Set-Acl -Path $ServiceKey -AclObject $access
$null = New-ItemProperty -Path $ServiceKey -Name Environment -PropertyType MultiString -Force `
    -Value "VDISCOPE_WRITE_TOKEN=$($secret.Trim())"

if ($Start -or $wasRunning) {
    Start-Service -Name $Service
    "$Service is running."
}
else { "$Service is installed, and starts at the next boot." }
