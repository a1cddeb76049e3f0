"""The names that `trl.commands.cli_utils` had for what is now one class."""

from trl import ScriptArguments

SFTScriptArguments = SftScriptArguments = ScriptArguments
DPOScriptArguments = DpoScriptArguments = RewardScriptArguments = ScriptArguments
