from trainfix.patches._lightning.setups import SETUPS

__all__ = ["SETUPS"]
