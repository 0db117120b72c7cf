"""The recipes of docs/training.md, run as they stand, and the wrong ways into Trainer.

A folder with a model's name is found before the Hub's model, so tiny random ones lie there.
"""

import json
import re
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest

import shardwright as sw
from support.caches import make_cache, token_table
from support.jobs import build, write_jsonl
from support.tokens import BERT

for library in "accelerate", "lightning", "trl":
    pytest.importorskip(library)
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

pytestmark = [pytest.mark.xdist_group("training"), pytest.mark.filterwarnings("ignore")]

PAGE = (Path(__file__).parents[2] / "docs" / "training.md").read_text()
RECIPES = {
    section.partition("\n")[0]: "".join(re.findall(r"^```python\n(.*?)^```", section, re.M | re.S))
    for section in re.split(r"^#+ ", PAGE, flags=re.M)
    if "```python" in section
}
SPECIAL = ["<pad>", "</s>", "<unk>", "<s>", "<user>", "<assistant>"]
WORDS = ["ask", "say", "yes", "no", "good", "bad"]
VOCABULARY = {word: number for number, word in enumerate(SPECIAL + WORDS)}
END, SAY = VOCABULARY["</s>"], VOCABULARY["say"]
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
CHATS = 12


def save_model(name, model, frame, **tokens):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = Tokenizer(models.WordLevel(VOCABULARY, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.add_special_tokens(SPECIAL)
    words.post_processor = processors.TemplateProcessing(frame, special_tokens=[("<s>", 3), ("</s>", END)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", **tokens).save_pretrained(
        name
    )
    model.save_pretrained(name)


def save_models():
    torch.manual_seed(0)
    sizes = {
        "vocab_size": len(VOCABULARY),
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(intermediate_size=16, **sizes))
    save_model("HuggingFaceTB/SmolLM2-135M-Instruct", llama, "$A", eos_token="</s>", chat_template=TEMPLATE)
    bert = transformers.BertModel(transformers.BertConfig(intermediate_size=16, **sizes))
    save_model("google-bert/bert-base-uncased", bert, "<s> $A </s>")
    t5 = transformers.T5Config(d_kv=8, d_ff=16, decoder_start_token_id=0, **sizes)
    save_model("google-t5/t5-small", transformers.T5ForConditionalGeneration(t5), "$A </s>", eos_token="</s>")


def turn(role, content):
    return {"role": role, "content": content}


def save_data():
    chats = [[turn("user", "ask " * 100), turn("assistant", "say " * (n + 1))] for n in range(CHATS)]
    write_jsonl("data/chats.jsonl", [{"messages": messages} for messages in chats])
    Path("data/intents.csv").write_text("text,label\n" + "yes good,praise\nno,blame\nask ask ask,query\n" * 3)
    write_jsonl("data/pairs.jsonl", [{"english": "yes " * n, "german": "no " * (4 - n)} for n in (1, 2, 3)])
    votes = [("good", "bad"), ("yes yes", "no"), ("bad", "bad")]
    write_jsonl(
        "data/votes.jsonl", [{"prompt": "ask ", "chosen": one, "rejected": other} for one, other in votes]
    )


def run_recipe(title, namespace):
    """Runs it, and returns the inputs of each call of a model in training."""
    calls = []

    def note(module, args, inputs, output):
        outermost = re.search(
            "ForCausalLM|ForSequenceClassification|ForConditionalGeneration", str(type(module))
        )
        if outermost and module.training:
            calls.append(inputs)

    hook = torch.nn.modules.module.register_module_forward_hook(note, with_kwargs=True)
    try:
        exec(compile(RECIPES[title], f"training.md: {title}", "exec"), namespace)
    finally:
        hook.remove()
    return calls


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """What the page has defined after its first block, and the folder of its files."""
    with chdir(folder := tmp_path_factory.mktemp("recipes")), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sw, "run", build)  # The same pipeline, without the cost of its child processes.
        patch.setenv("ACCELERATE_USE_CPU", "true")
        save_models()
        save_data()
        names = {"Trainer": transformers.Trainer, "TrainingArguments": transformers.TrainingArguments}
        run_recipe("Training", names)
        yield SimpleNamespace(names=names, folder=folder)


@pytest.fixture(autouse=True)
def fresh_accelerate():
    """accelerate keeps its settings for the whole process."""
    from accelerate.state import AcceleratorState, GradientState

    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


CAUSAL = ["Trainer", "SFT with trl", "accelerate", "Lightning"]


def test_no_recipe_goes_untested():
    assert set(RECIPES) == {"Training", *CAUSAL, "A classifier", "T5", "DPO with trl"}


@pytest.mark.parametrize("title", CAUSAL)
def test_recipe_learns_just_the_answers_three_times_with_documents_apart(page, title):
    calls = run_recipe(title, page.names)
    learnt = torch.cat([call["labels"][call["labels"] != -100] for call in calls]).tolist()
    assert sorted(learnt) == [END] * 3 * CHATS + [SAY] * 3 * sum(range(CHATS + 1))
    for call in calls:
        assert call.get("attention_mask") is None and not call.get("use_cache")
        assert (call["position_ids"][call["input_ids"] == VOCABULARY["<user>"]] == 0).all()


def test_classifier_recipe_gives_each_text_its_class(page):
    calls = run_recipe("A classifier", page.names)
    names = page.names["model"].config.id2label
    seen = {
        (ids[1], names[label])
        for call in calls
        for ids, label in zip(call["input_ids"].tolist(), call["labels"].tolist(), strict=True)
    }
    assert seen == {(VOCABULARY["yes"], "praise"), (VOCABULARY["no"], "blame"), (VOCABULARY["ask"], "query")}
    batch = next(iter(sw.Loader(page.names["intents"], 4, format="torch")))
    assert page.names["model"](**batch).loss > 0
    unlabelled = page.names["intents"].map(lambda row: row | {"label": None})
    trainer = transformers.Trainer(page.names["model"], page.names["args"], unlabelled.collator())
    assert trainer.predict(unlabelled.for_model()).predictions.shape == (9, 3)


def test_t5_recipe_pads_source_and_target_each_to_its_own_length(page):
    call, yes, no = run_recipe("T5", page.names)[0], VOCABULARY["yes"], VOCABULARY["no"]
    assert sorted(zip(call["input_ids"].tolist(), call["labels"].tolist(), strict=True)) == [
        ([yes, END, 0, 0], [no, no, no, END]),
        ([yes, yes, END, 0], [no, no, END, -100]),
        ([yes, yes, yes, END], [no, END, -100, -100]),
    ]


def test_dpo_recipe_compares_the_pairs_that_the_job_kept(page):
    ids = run_recipe("DPO with trl", page.names)[0]["input_ids"]
    chosen, rejected = ({WORDS[row[1] - len(SPECIAL)] for row in half.tolist()} for half in ids.chunk(2))
    assert (len(ids), chosen, rejected) == (4, {"good", "yes"}, {"bad", "no"})


def test_preference_pairs_that_the_job_tokenized_are_padded_with_their_masks(page):
    steps = [
        {
            "tokenize": {
                "tokenizer": page.names["MODEL"],
                "prompt": "prompt",
                "column": side,
                "into": f"{side}_ids",
            }
        }
        for side in ("chosen", "rejected")
    ]
    ds = sw.open_dataset(build({"source": "data/votes.jsonl", "steps": steps, "output": "cache/ids"}).output)
    ask, good, yes = (VOCABULARY[word] for word in ("ask", "good", "yes"))
    for batch in ds.collator()(list(ds.take(2).for_model())), next(iter(ds.to_dataloader(2))):
        assert batch["chosen_ids"].tolist() == [[ask, good, END, 0], [ask, yes, yes, END]]
        assert batch["chosen_ids_mask"].tolist() == [[0, 1, 1, 0], [0, 1, 1, 1]]
        assert batch["chosen_attention_mask"].tolist() == [[1, 1, 1, 0], [1, 1, 1, 1]]
        assert batch["rejected_ids"].shape == (2, 3)
    left = ds.collator("left")(list(ds.take(2)))
    assert [
        left[name][0].tolist() for name in ("chosen_ids", "chosen_ids_mask", "chosen_attention_mask")
    ] == [
        [0, ask, good, END],
        [0, 0, 1, 1],
        [0, 1, 1, 1],
    ]


def train(page, rows, stock_collator, **options):
    name = page.names["MODEL"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False) if stock_collator else None
    arguments = transformers.TrainingArguments("runs/other", max_steps=1, save_strategy="no", **options)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    return transformers.Trainer(model, arguments, train_dataset=rows, data_collator=collator).train()


@pytest.mark.parametrize(("streamed", "removed"), [(False, True), (True, True), (False, False)])
def test_trainer_does_not_drop_masks_and_borders_in_silence(page, streamed, removed):
    rows = page.names["chats"].take(1)
    with pytest.warns(UserWarning) as caught:
        train(page, rows.to_torch() if streamed else rows, stock_collator=True, remove_unused_columns=removed)
    said = json.dumps([str(warning.message) for warning in caught])
    assert all(words in said for words in ("prompts are learnt", "see each other", "for_model()"))


def test_stock_collator_that_would_replace_the_labels_is_refused(page):
    with pytest.raises(sw.ShardwrightError, match=r"ds\.collator\(\)"):
        train(page, page.names["chats"].for_model(), stock_collator=True)


@pytest.mark.parametrize("collator", [None, "DataCollatorForSeq2Seq", "DataCollatorWithFlattening"])
def test_collator_that_would_join_packed_documents_is_refused(page, collator):
    tokenizer = transformers.AutoTokenizer.from_pretrained(page.names["MODEL"])
    given = [] if collator == "DataCollatorWithFlattening" else [tokenizer]
    trainer = transformers.Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(page.names["MODEL"]),
        transformers.TrainingArguments("runs/other"),
        data_collator=collator and getattr(transformers, collator)(*given),
        train_dataset=page.names["chats"].for_model(),
        processing_class=tokenizer,
    )
    with pytest.raises(sw.ShardwrightError, match=r"see each other.*ds\.collator\(\)"):
        trainer.train()


def test_trl_learns_just_the_completion_of_a_prompt(page):
    steps = [{"tokenize": {"tokenizer": page.names["MODEL"], "prompt": "prompt", "column": "chosen"}}]
    ds = sw.open_dataset(build({"source": "data/votes.jsonl", "steps": steps, "output": "cache/sft"}).output)
    labels = run_recipe("SFT with trl", page.names | {"chats": ds})[0]["labels"]
    learnt = [VOCABULARY[word] for word in ("good", "yes", "yes", "bad")] + [END] * 3
    assert sorted(labels[labels != -100].tolist()) == sorted(learnt)


def test_plain_rows_on_packed_data_name_the_right_call_before_trainer_fails(page):
    with (
        pytest.warns(UserWarning, match="for_model"),
        pytest.raises(ValueError, match="did not return a loss"),
    ):
        train(page, page.names["chats"].take(1), stock_collator=False)


def test_packed_rows_need_no_collator(page):
    assert train(page, page.names["chats"].for_model(), stock_collator=False).training_loss > 0


def test_trainer_that_is_handed_a_dataloader_resumes_in_the_right_epoch(page):
    def batches(checkpoint=None):
        model, seen = transformers.AutoModelForCausalLM.from_pretrained(page.names["MODEL"]), []
        model.register_forward_pre_hook(
            lambda _, args, inputs: seen.append(inputs["input_ids"].tolist()), with_kwargs=True
        )
        arguments = transformers.TrainingArguments("runs/handed", num_train_epochs=2, save_steps=5)
        trainer = transformers.Trainer(model, arguments, train_dataset=rows.for_model())
        trainer.get_train_dataloader = lambda: trainer.accelerator.prepare(rows.shuffle().to_dataloader(1))
        trainer.train(checkpoint)
        return seen

    rows = sw.open_dataset(make_cache("cache/four", token_table([[3, token] for token in range(6, 10)])))
    whole = batches()
    assert batches("runs/handed/checkpoint-5") == whole[5:] != whole[1:4]


@pytest.mark.parametrize("eos", [False, "[SEP]"])
def test_loader_gives_classes_as_labels_after_berts_own_tokenizer(tmp_path, monkeypatch, eos):
    monkeypatch.chdir(tmp_path)
    write_jsonl("a.jsonl", [{"text": "fine", "label": 1}, {"text": "not so fine", "label": 0}])
    result = build(
        {"source": "a.jsonl", "steps": [{"tokenize": {"tokenizer": BERT, "eos": eos}}], "output": "cache"}
    )
    assert next(iter(sw.Loader(sw.open_dataset(result.output), format="torch")))["labels"].tolist() == [1, 0]


def test_prepared_dataloader_puts_batches_on_the_accelerators_device(page):
    from accelerate import Accelerator

    accelerator = Accelerator()
    accelerator.state.device = torch.device("meta")
    loader = accelerator.prepare(page.names["chats"].to_dataloader(2))
    assert {tensor.device.type for tensor in next(iter(loader)).values()} == {"meta"}


def test_resuming_both_by_state_and_by_skipping_is_refused(page):
    from accelerate import skip_first_batches

    next(iter(loader := page.names["chats"].to_dataloader(1)))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(sw.ShardwrightError, match="only one of the two"):
        list(skip_first_batches(loader, 1))
