source venv/bin/activate
rank=12 note=none
case $1 in
  a) note=first ;;
  *) note=$(date "+%d (%m)") ;;
esac
[ -d logs ] || logs=`mktemp -d`
unused=(--network_module other
  --network_dim 99)
main() {
  local rate=3e-4
  echo "starting train_network.py" --network_dim $rank
  "$PYTHON" -m accelerate.commands.launch --config_file gpu.yaml --num_processes 2 "$DIR/sdxl_train_network.py" \
    --network_module networks.lora --network_dim $rank --learning_r $rate --max_train_epoch 9 --max_token_length 225 \
    --training_comment "$note" --logging_dir $logs
}
main
