from trainfix.repros._lightning import resume_random_state

repro = resume_random_state.declare("pytorch_lightning")
