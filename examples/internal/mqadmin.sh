# Gives the shell examples the stock mqadmin, for the name server on loopback at NAMESRV_ADDR's port.
scripts=$(dirname "${BASH_SOURCE[0]}")/../../scripts
export NAMESRV_ADDR=${NAMESRV_ADDR:-127.0.0.1:9876}

mqadmin() { NAMESRV_PORT=${NAMESRV_ADDR##*:} "$scripts/rocketmq" admin "$@"; }
