from trainfix.patches._lightning import LIGHTNING, static_graph_manual

patch = static_graph_manual.declare(LIGHTNING)
