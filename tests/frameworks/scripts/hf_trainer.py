"""Fine-tune distilgpt2 with Hugging Face's Trainer: all of it, or with --lora only adapters."""

import argparse
import json

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

MODEL = "distilbert/distilgpt2"

parser = argparse.ArgumentParser()
parser.add_argument("--lora", action="store_true")
lora = parser.parse_args().lora

set_seed(0)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL)
if lora:
    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=8, fan_in_fan_out=True))

texts = [f"Train {n} leaves platform {n % 7} at {n % 12 + 1} o'clock." for n in range(10, 31)]
rows = [{"input_ids": ids, "labels": ids} for ids in tokenizer(texts)["input_ids"]]

arguments = TrainingArguments(
    "output",
    max_steps=4,
    per_device_train_batch_size=2,
    learning_rate=3e-3 if lora else 1e-4,
    logging_steps=1,
    save_strategy="steps" if lora else "no",
    save_steps=2,
    report_to="none",
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=rows[:16], eval_dataset=rows[16:])
trainer.train()
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
losses.append(trainer.evaluate()["eval_loss"])

if trainer.is_world_process_zero():
    trained = model.num_parameters(only_trainable=True)
    print(json.dumps({"losses": losses, "steps": trainer.state.global_step, "trained": trained}))
