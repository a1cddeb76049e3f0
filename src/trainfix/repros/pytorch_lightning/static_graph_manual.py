from trainfix.repros._lightning import static_graph_manual

repro = static_graph_manual.declare("pytorch_lightning")
