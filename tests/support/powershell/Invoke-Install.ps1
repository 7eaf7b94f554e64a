# Runs the install script with stand-ins for what only Windows has. Each prints how it was called.
param([string] $Script, [string] $Root, [string] $ServiceStatus, [string] $MissingLog)

function Write-Call { [Console]::WriteLine("call: $($args | ForEach-Object { $_ })") }

function icacls.exe { Write-Call icacls @args; $global:LASTEXITCODE = 0 }
function Get-WinEvent($ListLog) { if ($ListLog -ne $MissingLog) { $ListLog } }
function Get-Service { if ($ServiceStatus) { [pscustomobject]@{ Status = $ServiceStatus } } }
function Stop-Service { Write-Call stop }
function Start-Service { Write-Call start }
function Unblock-File { }
function Get-Acl {
    [pscustomobject]@{ Sddl = '' } |
        Add-Member ScriptMethod SetSecurityDescriptorSddlForm { $this.Sddl = $args[0] } -PassThru
}
function Set-Acl($Path, $AclObject) { Write-Call acl $Path $AclObject.Sddl }
function New-Item($Path, $ItemType, [switch] $Force) {
    if ($Path -like 'HKLM:*') { Write-Call new $Path }
    else { Microsoft.PowerShell.Management\New-Item @PSBoundParameters }
}
function New-ItemProperty($Path, $Name, $Value) { Write-Call set $Path $Name $Value }

& $Script -Telegraf "$Root/telegraf.exe" -Config "$Root/role.conf" -Helpers "$Root/helpers" `
    -Folder "$Root/Program Files" -LaunchAccount 'CORP\probe'
