"""GRPO, its variants and PPO in plain PyTorch: padded tensors, masks and autograd."""

import copy

import torch

DEFAULTS = {
    "name": "grpo",
    "epochs": 1,
    "clip": 0.2,
    "dual_clip": 3.0,
    "ratio": "token",
    "advantage_std": "sample",
    "loss_aggregation": "token-mean",
    "kl_weight": 0.0,
    "kl_estimator": "k3",
    "kl_in_reward": False,
    "entropy_weight": 0.0,
    "max_importance_weight": 2.0,
    "importance_overflow": "cap",
    "max_resamples": 0,
    "gamma": 1.0,
    "gae_lambda": 1.0,
    "value_clip": 0.5,
    "value_weight": 0.5,
    "normalize_advantages": True,
}
VARIANTS = {
    "grpo": {},
    "dapo": {"clip_high": 0.28, "dual_clip": 10.0, "max_resamples": 10},
    "dr_grpo": {"advantage_std": "none", "loss_aggregation": "seq-mean-token-sum-norm"},
    "gspo": {
        "ratio": "sequence",
        "clip": 3e-4,
        "clip_high": 4e-4,
        "dual_clip": 0.0,
        "loss_aggregation": "seq-mean-token-mean",
    },
}


def pad(rows):
    return torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True)


def forward(model, head, pairs, temperature):
    """Log-probabilities, entropies and values of (prompt, completion) pairs, padded with 0."""
    ids = pad(torch.tensor(prompt + tokens) for prompt, tokens in pairs)
    hidden = model.model(ids).last_hidden_state
    log_probs, entropies, values = [], [], []
    for row, (prompt, tokens) in zip(hidden, pairs, strict=True):
        states = row[len(prompt) - 1 :][: len(tokens)]
        distribution = torch.distributions.Categorical(logits=model.lm_head(states) / temperature)
        log_probs.append(distribution.log_prob(torch.tensor(tokens)))
        entropies.append(distribution.entropy())
        values.append(head(states).squeeze(1) if head else torch.zeros(len(tokens)))
    return pad(log_probs), pad(entropies), pad(values)


def kl(estimator, gap):
    if estimator == "k3":
        gap = gap.clamp(-20, 20)
        return (torch.exp(-gap) + gap - 1).clamp(-10, 10)
    return {"k1": gap, "k2": gap.square() / 2, "abs": gap.abs()}[estimator]


def aggregate(rule, losses, mask):
    sums = (losses * mask).sum(1)
    return {
        "token-mean": sums.sum() / mask.sum(),
        "token-sum": sums.sum(),
        "seq-mean-token-sum": sums.mean(),
        "seq-mean-token-mean": (sums / mask.sum(1)).mean(),
        "seq-mean-token-sum-norm": sums.mean() / rule["divisor"],
    }[rule["loss_aggregation"]]


def group_advantages(rule, rewards, owners):
    advantages = torch.zeros_like(rewards)
    for owner in owners.unique():
        mine = rewards[owners == owner]
        std = mine.std(correction=int(rule["advantage_std"] == "sample"))
        scale = 1 if rule["advantage_std"] == "none" else std + 1e-6
        advantages[owners == owner] = (mine - mine.mean()) / scale
    return advantages.clamp(rule.get("advantage_min", -1e30), rule.get("advantage_max", 1e30))


def generalised_advantages(rule, rewards, values, mask):
    ahead = torch.nn.functional.pad(values[:, 1:], (0, 1))
    errors = (rewards + rule["gamma"] * ahead - values) * mask
    steps = torch.arange(mask.shape[1])
    decay = (rule["gamma"] * rule["gae_lambda"]) ** (steps[:, None] - steps).double()
    advantages = errors @ decay.tril()
    returns = advantages + values
    if rule["normalize_advantages"]:
        advantages = (advantages - advantages[mask].mean()) / (advantages[mask].var() + 1e-8).sqrt()
    return advantages, returns


def surrogate(rule, new, old, advantages, mask):
    if rule["ratio"] == "sequence":
        mean = ((new - old) * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)
        ratio = (new - new.detach() + mean.detach()).clamp(max=10).exp()
    else:
        ratio = (new - old).clamp(-20, 20).exp()
    clipped = ratio.clamp(1 - rule["clip"], 1 + rule.get("clip_high", rule["clip"]))
    losses = torch.maximum(-advantages * ratio, -advantages * clipped)
    if rule["dual_clip"]:
        dual = torch.minimum(losses, -advantages * rule["dual_clip"])
        losses = torch.where(advantages < 0, dual, losses)
    return losses


def train(model, groups, algorithm, optimizer, temperature, max_new_tokens):
    """One iteration, in float64. Returns the weights, and each step's loss and gradient norm."""
    rule = DEFAULTS | VARIANTS[algorithm.get("variant", "grpo")] | algorithm
    rule["divisor"] = rule.get("loss_divisor", max_new_tokens)
    ppo = rule["name"] == "ppo"
    model = copy.deepcopy(model).double()
    head = torch.nn.Linear(model.config.hidden_size, 1).double() if ppo else None
    parameters = list(model.parameters())
    for parameter in head.parameters() if ppo else []:
        parameters.append(torch.nn.init.zeros_(parameter))

    rows = []
    for owner, group in enumerate(groups):
        scored = [one for one in group["completions"] if one["reward"] is not None]
        flat = len({one["reward"] for one in scored}) < 2
        if (ppo or len(scored) > 1) and not (flat and rule["max_resamples"]):
            rows += [(owner, group["prompt"], one) for one in scored]
    pairs = [(prompt, one["tokens"]) for _, prompt, one in rows]
    owners = torch.tensor([owner for owner, _, _ in rows])
    scores = torch.tensor([one["reward"] for _, _, one in rows], dtype=torch.float64)
    behaviour = pad(torch.tensor(one["log_probs"]).double() for _, _, one in rows)
    lengths = torch.tensor([len(tokens) for _, tokens in pairs])
    steps = torch.arange(behaviour.shape[1])
    valid = steps < lengths[:, None]
    mask = valid & (steps >= torch.tensor([one.get("skipped", 0) for _, _, one in rows])[:, None])

    with torch.no_grad():
        old, _, old_values = forward(model, head, pairs, temperature)
    # In a first iteration the reference is the policy, so a KL in the reward is 0.
    if ppo:
        rewards = scores[:, None] * (steps == lengths[:, None] - 1)
        advantages, returns = generalised_advantages(rule, rewards, old_values, valid)
    else:
        advantages = group_advantages(rule, scores, owners)[:, None].expand_as(old)
    weights = (old - behaviour).clamp(-20, 20).exp()
    cap = rule["max_importance_weight"]
    weights = weights.where(weights <= cap, cap if rule["importance_overflow"] == "cap" else 0)

    adam = torch.optim.AdamW(
        parameters, optimizer["learning_rate"], eps=optimizer["epsilon"], weight_decay=0.01
    )
    minibatches = len(groups) * rule["group_size"] // rule["minibatch_size"]
    losses, norms = [], []
    for step in range(rule["epochs"] * minibatches):
        new, entropies, values = forward(model, head, pairs, temperature)
        terms = weights * surrogate(rule, new, old, advantages, mask)
        terms = terms - rule["entropy_weight"] * entropies
        if not rule["kl_in_reward"]:
            terms = terms + rule["kl_weight"] * kl(rule["kl_estimator"], new - old)
        if ppo:
            near = values.clamp(old_values - rule["value_clip"], old_values + rule["value_clip"])
            errors = torch.maximum((values - returns).square(), (near - returns).square())
            terms = terms + rule["value_weight"] * errors
        chosen = owners % minibatches == step % minibatches
        loss = aggregate(rule, terms[chosen], mask[chosen])
        adam.zero_grad()
        loss.backward()
        norms.append(float(torch.nn.utils.clip_grad_norm_(parameters, optimizer["max_grad_norm"])))
        losses.append(loss.item())
        adam.step()
    return model.state_dict(), losses, norms
