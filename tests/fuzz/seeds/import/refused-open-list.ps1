$more = [System.Collections.ArrayList]::new()
if ($small) { [void]$more.Add("--network_dim=2") }
python train_network.py --network_module networks.lora $more
