declare -x DIM=16
cd "$(dirname "$0")" || exit
pushd data >/dev/null 2>&1
: <<-"OLD"
	python sdxl_train_network.py --network_module networks.lora --train_data_dir kd --network_dim 4
	OLD
old() {
  python sdxl_train_network.py --network_module networks.lora --train_data_dir kd --network_dim 2
}
(DIM=64 python sdxl_train_network.py --network_module networks.lora --train_data_dir kd --network_dim $DIM)
exit
python sdxl_train_network.py --network_module networks.lora --train_data_dir kd --network_dim 8
