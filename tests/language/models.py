"""Tiny random models of each family, made by transformers, and what it computes with them."""

import torch
import transformers

VOCABULARY = 101

_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 40,
    "intermediate_size": 52,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
    "bos_token_id": None,
    "eos_token_id": None,
}

# Each has a model type, and what it sets beside the sizes.
VARIANTS = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama-biased": (
        "llama",
        {
            "attention_bias": True,
            "mlp_bias": True,
            "head_dim": 6,
            "num_key_value_heads": 4,
            "rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 500.0},
        },
    ),
    "llama3": (
        "llama",
        {
            "head_dim": 16,
            "num_key_value_heads": 1,
            "rope_parameters": {
                "rope_type": "llama3",
                "rope_theta": 300.0,
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        },
    ),
    "qwen2": ("qwen2", {"rms_norm_eps": 1e-3}),
    "qwen3": ("qwen3", {"head_dim": 16, "tie_word_embeddings": True}),
}


def make_model(folder, variant, seed=0, **changes):
    """Saves one of VARIANTS in `folder`, with no tokeniser, and returns it."""
    model_type, settings = VARIANTS[variant]
    config = transformers.AutoConfig.for_model(model_type, **(_SIZES | settings | changes))
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            # Biases start at zero and norms at one, which would hide mistakes.
            if parameter.dim() == 1:
                parameter.add_(0.2 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return model


def token_columns(model, groups, temperature=1.0):
    """The log-probability, entropy and final hidden state of each completion's tokens.

    A group is a prompt and a list of completions. Each sequence is computed alone.
    """
    chosen, entropies, states = [], [], []
    for prompt, completions in groups:
        for completion in completions:
            output = model(torch.tensor([prompt + completion]), output_hidden_states=True)
            rows = slice(len(prompt) - 1, -1)
            log_probs = (output.logits[0, rows] / temperature).log_softmax(-1)
            chosen.append(log_probs[range(len(completion)), completion])
            entropies.append(-(log_probs.exp() * log_probs).sum(-1))
            states.append(output.hidden_states[-1][0, rows])
    return torch.cat(chosen), torch.cat(entropies), torch.cat(states)


def greedy(model, prompt, max_new_tokens, stop=None):
    tokens = torch.tensor([prompt])
    output = model.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=max_new_tokens,
        do_sample=False,
        eos_token_id=stop,
        pad_token_id=0,
    )
    return output[0, len(prompt) :].tolist()
