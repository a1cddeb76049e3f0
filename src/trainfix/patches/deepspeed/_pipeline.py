"""Where DeepSpeed keeps its pipeline classes."""

PIPE_ENGINE = "deepspeed.runtime.pipe.engine:PipelineEngine"
PIPE_MODULE = "deepspeed.runtime.pipe.module:PipelineModule"
