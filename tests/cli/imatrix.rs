//! `imatrix`, and `quantize --imatrix`.

use ggufkit_gguf::TensorType::{IQ2_XXS, Q2_K};
use ggufkit_gguf::{Gguf, TensorSource};
use ggufkit_quant::{Codec, Imatrix, ImatrixFormat, Isa};

use crate::common::{Llama, assert_near, made_up_imatrix, number};
use crate::support::{Run, Sandbox, assert_contains, type_of};

const COLLECT: &str = "imatrix -m checkpoint -f text -c 16";
const QUERIES: &str = "blk.0.attn_q.weight";

fn read(sandbox: &Sandbox, name: &str) -> Imatrix {
    Imatrix::read(&sandbox.path(name)).unwrap()
}

/// `m.gguf`, and an `i.gguf` in which the second expert saw nothing.
fn sandbox(model: Llama) -> Sandbox {
    let model = model.build();
    let sandbox = Sandbox::with(&model);
    let imatrix = made_up_imatrix(&model, |expert| if expert == 1 { 0 } else { 512 });
    imatrix.write(&sandbox.path("i.gguf"), ImatrixFormat::Gguf).unwrap();
    imatrix.write(&sandbox.path("i.dat"), ImatrixFormat::Legacy).unwrap();
    sandbox
}

#[test]
fn parts_of_a_text_merge_to_the_whole() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let whole = sandbox.run(&format!("{COLLECT} --chunks 4 --save-frequency 3 -ngl 99 -b 64 --json")).json();
    assert_eq!(whole["ppl"], sandbox.run("perplexity -m checkpoint -f text -c 16 --chunks 4 --json").json()["ppl"]);
    assert_eq!(read(&sandbox, "imatrix.gguf.at_3").chunk_count, 3);
    sandbox.run(&format!("{COLLECT} --chunks 1 -o a.dat --output-format dat --no-ppl")).ok();
    sandbox.run(&format!("{COLLECT} --chunks 3 --chunk 1 -o b.gguf")).ok();
    sandbox.run("imatrix --in-file b.gguf --in-file a.dat -o merged.gguf").ok();
    sandbox.run(&format!("{COLLECT} --chunks 3 --from-chunk 1 --in-file a.dat -o continued.gguf")).ok();
    for sum in ["merged.gguf", "continued.gguf"].map(|name| read(&sandbox, name)) {
        assert_eq!((sum.chunk_count, sum.chunk_size), (4, 16));
        assert_eq!(sum.datasets, ["text", "text"]);
        for (name, expected) in read(&sandbox, "imatrix.gguf").entries() {
            assert_eq!(sum.get(name).unwrap().counts(), [64]);
            assert_near(name, sum.get(name).unwrap().sums()[3].into(), expected.sums()[3].into(), 1e-5);
        }
    }
}

#[test]
fn without_a_text_it_takes_the_built_in_one_that_verify_does_not_score() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let report = sandbox.run("imatrix -m checkpoint -c 16 --json").json();
    assert!(report["chunk_count"] == 64 && report["datasets"][0] == "built-in", "{report}");
    let scored = sandbox.run("perplexity -m checkpoint -c 16 --chunks 64 --json").json();
    assert!((number(&report["ppl"]) - number(&scored["ppl"])).abs() > 0.01);

    sandbox.run("imatrix -m checkpoint -c 16 --chunks 1 -o first.gguf").ok();
    sandbox.run("imatrix -m checkpoint -c 16 --in-file first.gguf --from-chunk 1 --chunks 63 -o rest.gguf").ok();
    let [whole, resumed] =
        ["imatrix.gguf", "rest.gguf"].map(|name| read(&sandbox, name).get(QUERIES).unwrap().sums()[3]);
    assert_near("a resumed sum", resumed.into(), whole.into(), 1e-4);
}

#[test]
fn a_run_that_cannot_work_harms_nothing() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run(&format!("{COLLECT} -o text")).fails_with("same file as an input");
    sandbox.run(&format!("{COLLECT} -o absent/i.gguf")).fails_with("does not exist");
    sandbox.run(&format!("{COLLECT} --chunk 100000")).fails_with("from chunk 100000");
    sandbox.run(&format!("{COLLECT} --in-file text")).fails_with("not an importance matrix");
    sandbox.run("imatrix").fails_with("--in-file");
    sandbox.run("imatrix -f text").fails_with("-m");
    assert_eq!(sandbox.names(), ["checkpoint", "text"]);
}

#[test]
fn important_columns_are_rounded_more_carefully() {
    let sandbox = sandbox(Llama::default());
    sandbox.run("quantize m.gguf plain.gguf Q3_K_S").ok();
    Run::of(sandbox.command("quantize m.gguf weighted.gguf Q3_K_S --imatrix").arg(sandbox.path("i.gguf"))).ok();
    let important = |model: Gguf| {
        let (index, mut values) = (model.find(QUERIES).unwrap(), vec![0.0; 256 * 256]);
        Codec::of(type_of(&model, QUERIES)).unwrap().decode(Isa::best(), &model.load(index).unwrap(), &mut values);
        values.into_iter().step_by(8)
    };
    let error = |name| {
        important(sandbox.open(name)).zip(important(sandbox.open("m.gguf"))).map(|(a, b)| (a - b).powi(2)).sum::<f32>()
    };
    assert!(error("weighted.gguf") < 0.8 * error("plain.gguf"));
    let model = sandbox.open("weighted.gguf");
    let recorded = ["file", "dataset"].map(|key| model.metadata().text(&format!("quantize.imatrix.{key}")).unwrap());
    assert_eq!(recorded, ["i.gguf", "first.txt"]);
}

#[test]
fn a_missing_or_foreign_matrix_is_refused_before_any_work() {
    let (sandbox, narrow) = (sandbox(Llama::default()), sandbox(Llama { feed_forward: 256, ..Llama::default() }));
    sandbox.write("narrow.gguf", narrow.read("i.gguf"));
    for (arguments, expected) in [
        ("{type}.gguf Q8_0,IQ2_XXS", "needs an importance matrix"),
        ("Q2_K_S", "needs an importance matrix"),
        ("Q4_0 --imatrix narrow.gguf", "blk.0.ffn_down.weight, which needs 512"),
        ("Q4_0 --imatrix m.gguf", "not an importance matrix"),
        ("Q4_0 --imatrix i.gguf --include-weights atn", "matches no entry"),
        ("i.gguf Q4_0 --imatrix i.gguf", "same file as an input"),
    ] {
        sandbox.run(&format!("quantize m.gguf {arguments}")).fails_with(expected);
    }
    assert_eq!(sandbox.names(), ["i.dat", "i.gguf", "m.gguf", "narrow.gguf"]);
    let dry = sandbox.run("quantize m.gguf IQ2_XXS --dry-run");
    dry.ok();
    assert_contains(&dry.stderr(), "needs an importance matrix");
}

#[test]
fn gaps_and_unseen_experts_are_reported_and_survived() {
    let sandbox = sandbox(Llama { experts: 4, feed_forward: 256, ..Llama::default() });
    for file in ["i.gguf", "i.dat"] {
        let run = sandbox.run(&format!("quantize --imatrix {file} --exclude-weights blk.1. m.gguf out.gguf IQ2_XXS"));
        run.ok();
        assert_contains(&run.stderr(), "lacks 7 tensors");
        assert_contains(&run.stderr(), "1 of 4 in blk.0.ffn_up_exps.weight");
        let model = sandbox.open("out.gguf");
        assert_eq!([QUERIES, "blk.1.attn_q.weight"].map(|name| type_of(&model, name)), [IQ2_XXS, Q2_K]);
    }
    assert_contains(&sandbox.run("imatrix --in-file i.gguf --show-statistics").ok(), "3 of 4");
    assert!(!sandbox.path("imatrix.gguf").exists());
}
