from trainfix.patches._lightning import PYTORCH_LIGHTNING, static_graph_manual

patch = static_graph_manual.declare(PYTORCH_LIGHTNING)
