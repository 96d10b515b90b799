[int]$Dim = 16
<#
$dim = 128
#>
$note = @'
$dim = 4
'@
Set-Location $PSScriptRoot
python sdxl_train_network.py --network_module networks.lora --train_data_dir kd --network_dim $dim
