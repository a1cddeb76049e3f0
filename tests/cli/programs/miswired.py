"""A job whose loss is wrongly tied to its weights or labels, for the cause that it is given."""

import sys

import torch
import transformers

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}
cause = sys.argv[1]
if cause == "captions":
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        transformers.ViTConfig(image_size=8, patch_size=4, **SIZES),
        transformers.BertConfig(vocab_size=50, **SIZES),
    )
    config.decoder_start_token_id, config.pad_token_id = 1, 0
    model = transformers.VisionEncoderDecoderModel(config)
    model.encoder.pooler.requires_grad_(False)
else:
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **SIZES))
if cause == "checkpointing":
    model.model.embed_tokens.requires_grad_(False)
    model.gradient_checkpointing_enable()
elif cause == "detach":
    model.model.norm.register_forward_hook(lambda _, __, output: output.detach())


def loss_of(tokens):
    if cause == "captions":
        return model(torch.randn(2, 3, 8, 8), labels=tokens).loss
    with torch.autocast("cpu", enabled=cause == "autocast"):
        with torch.no_grad():
            model.lm_head(torch.randn(16))
        return model(tokens, labels=tokens).loss


optimizer = torch.optim.AdamW(
    parameter for parameter in model.parameters() if parameter.requires_grad
)
while True:
    loss_of(torch.randint(2, 50, (2, 12))).backward()
    optimizer.step()
    optimizer.zero_grad()
