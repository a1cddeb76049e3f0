"""An empty group, and a scheduler with a setting for each group."""

from trainfix.repros.deepspeed._engine import add_case, reproducer
from trainfix.repros.deepspeed._setup import Setup
from trainfix.repros.kit.reproducer import releases

repro = reproducer(
    Setup(groups="empty-first", scheduler="lambda"),
    Setup(stage=3, groups="empty-middle", scheduler="factory"),
    healthy=Setup(groups="empty-first"),
)
if releases("deepspeed", fixed="0.4.0").covers_installed():  # whose ZeRO runs none of those
    add_case(repro, Setup(stage=0, groups="empty-first", scheduler="lambda"))
