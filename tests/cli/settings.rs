//! `verify` holds a model to its reference's settings, templates and tensors.

use crate::checks::complaints;
use crate::support::{Sandbox, assert_contains};

fn converted(family: &str) -> Sandbox {
    let (sandbox, _) = Sandbox::with_checkpoint(family);
    sandbox.run("convert checkpoint -o m.gguf").ok();
    sandbox
}

#[test]
fn a_changed_setting_fails_unless_it_is_accepted() {
    for (family, key, value) in [
        ("llama", "llama.rope.freq_base", "777"),
        ("llama", "llama.context_length", "4096"),
        ("llama", "llama.attention.layer_norm_rms_epsilon", "0.001"),
        ("llama", "llama.attention.causal:bool", "false"),
        ("qwen2-yarn", "qwen2.rope.scaling.attn_factor", "1"),
        ("qwen2-yarn", "qwen2.rope.scaling.original_context_length", "64"),
        ("gemma3", "gemma3.attention.sliding_window", "200"),
        ("mixtral", "llama.expert_used_count", "3"),
        ("granite", "granite.residual_scale", "0.123"),
    ] {
        let sandbox = converted(family);
        sandbox.run(&format!("edit m.gguf -o other.gguf --set {key}={value}")).ok();
        let key = key.trim_end_matches(":bool");
        for reference in ["m.gguf", "checkpoint"] {
            let verify = format!("verify other.gguf --against {reference}");
            assert_eq!(complaints(&sandbox, &verify, 1), ["settings failed"], "{key}");
            assert_eq!(complaints(&sandbox, &format!("{verify} --accept {key}"), 0), ["settings warning"], "{key}");
        }
    }
}

#[test]
fn accepting_one_setting_hides_no_other() {
    let sandbox = converted("llama");
    sandbox.run("edit m.gguf -o other.gguf --set llama.rope.freq_base=777 --set llama.context_length=4096").ok();
    let verify = "verify other.gguf --against m.gguf -c 16 --chunks 1 --accept";
    assert_contains(&sandbox.run(&format!("{verify} llama.context_length")).exits(1), "llama.rope.freq_base is 777");
    sandbox.run(&format!("{verify} context")).fails_with("neither the key of a setting");
}

#[test]
fn what_the_same_command_asks_for_is_accepted() {
    let sandbox = converted("llama");
    let job = "quantize m.gguf out.gguf Q8_0 --verify --override-kv llama.context_length=int:4096";
    assert_eq!(complaints(&sandbox, job, 0), ["settings warning"]);
}

#[test]
fn a_missing_optional_tensor_fails() {
    let sandbox = converted("qwen2");
    sandbox.run("edit m.gguf -o other.gguf --delete-tensor blk.0.attn_k.bias").ok();
    assert_eq!(complaints(&sandbox, "verify other.gguf --against checkpoint", 1), ["source_tensors failed"]);
}

#[test]
fn a_template_that_differs_only_for_tools_results_or_thinking_fails_against_a_gguf_file() {
    let sandbox = converted("llama");
    let template = String::from_utf8(sandbox.read("checkpoint/chat_template.jinja")).unwrap();
    for condition in ["tools", "messages | selectattr('role', 'eq', 'tool') | list", "enable_thinking is false", "0"] {
        sandbox.write("other.jinja", format!("{{% if {condition} %}}!{{% endif %}}{template}"));
        sandbox.run("edit m.gguf -o other.gguf --set-file tokenizer.chat_template=other.jinja").ok();
        let (status, expected) = if condition == "0" { (0, &[][..]) } else { (1, &["chat_template failed"][..]) };
        assert_eq!(complaints(&sandbox, "verify other.gguf --against m.gguf", status), expected, "{condition}");
    }
}

#[test]
fn an_adapters_own_template_and_tokens_are_the_reference() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    std::fs::create_dir(sandbox.path("adapter")).unwrap();
    for name in ["tokenizer.json", "tokenizer_config.json"] {
        let text = String::from_utf8(sandbox.read(&format!("checkpoint/{name}"))).unwrap();
        sandbox.write(&format!("adapter/{name}"), text.replace("<|im_start|>", "<|turn|>"));
    }
    let template = "{% for m in messages %}<|turn|>{{ m.content }}<|im_end|>{% endfor %}";
    sandbox.write("adapter/chat_template.jinja", template);
    sandbox.write("adapter/adapter_config.json", r#"{"peft_type": "LORA", "r": 1, "lora_alpha": 1}"#);
    let bytes = 0.01f32.to_le_bytes().repeat(64);
    let matrix = |(end, shape): (&str, [usize; 2])| {
        let view = safetensors::tensor::TensorView::new(safetensors::Dtype::F32, shape.into(), &bytes).unwrap();
        (format!("base_model.model.model.layers.0.self_attn.o_proj.lora_{end}.weight"), view)
    };
    let weights = safetensors::serialize([("A", [1, 64]), ("B", [64, 1])].map(matrix), None).unwrap();
    sandbox.write("adapter/adapter_model.safetensors", weights);

    assert_eq!(complaints(&sandbox, "convert checkpoint --lora adapter -o m.gguf --verify", 0), [""; 0]);
    assert_eq!(complaints(&sandbox, "verify m.gguf --against checkpoint --lora adapter", 0), [""; 0]);
    sandbox.run("verify m.gguf --against checkpoint").fails_with("<|turn|>");
}
