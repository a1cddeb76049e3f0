from trainfix.setups import common

SETUPS = {
    "optimizer-broadcast": common("broadcast_optimizer_state()"),
}
