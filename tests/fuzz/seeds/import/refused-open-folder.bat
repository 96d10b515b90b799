@echo off
echo Don't close this window.
cd /d %WORK%
python sdxl_train_network.py --network_module networks.lora --train_data_dir kd --network_dim 8
