//! Projectors and their text models in llama-mtmd-cli.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::models::scratch;
use crate::tools::{ggufkit, llama, run, run_whole};

const SMOLVLM: &str = "hf://HuggingFaceTB/SmolVLM-256M-Instruct";

/// A red disc on white, as a binary PPM file.
fn red_disc(side: i32) -> Vec<u8> {
    let mut file = format!("P6\n{side} {side}\n255\n").into_bytes();
    for y in 0..side {
        for x in 0..side {
            let is_inside = (x - side / 2).pow(2) + (y - side / 2).pow(2) < (side / 3).pow(2);
            file.extend(if is_inside { [220, 20, 20] } else { [255; 3] });
        }
    }
    file
}

/// A second of a tone, as a WAV file of one channel of 16 bits.
fn tone() -> Vec<u8> {
    const RATE: u32 = 16_000;
    let mut file = [&b"RIFF"[..], &(36 + 2 * RATE).to_le_bytes(), b"WAVEfmt "].concat();
    for field in [16, 0x0001_0001, RATE, 2 * RATE, 0x0010_0002] {
        file.extend(field.to_le_bytes());
    }
    file.extend([*b"data", (2 * RATE).to_le_bytes()].concat());
    file.extend((0..RATE).flat_map(|sample| (((sample as f32 * 0.2).sin() * 8000.0) as i16).to_le_bytes()));
    file
}

/// llama-mtmd-cli on `model.gguf` and `mmproj.gguf` in `folder`.
fn mtmd(folder: &Path, arguments: &str) -> Command {
    let mut command = llama("mtmd-cli -m model.gguf --mmproj mmproj.gguf -dev none --no-mmproj-offload --temp 0");
    command.args(["--no-warmup", "-c", "2048"]).args(arguments.split_whitespace()).current_dir(folder);
    command
}

#[test]
fn each_type_of_projector_encodes_in_llama_cpp() {
    let folder = scratch();
    std::fs::write(folder.path().join("disc.ppm"), red_disc(48)).unwrap();
    std::fs::write(folder.path().join("tone.wav"), tone()).unwrap();
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/projectors").read_dir().unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let checkpoints: Vec<PathBuf> = paths.filter(|path| path.join("config.json").exists()).collect();
    assert_eq!(checkpoints.len(), 8);
    for checkpoint in checkpoints {
        run(ggufkit("convert -o model.gguf").arg(&checkpoint).current_dir(&folder));
        let mut inputs = vec![("--image disc.ppm", "image slice encoded")];
        if checkpoint.ends_with("gemma4") {
            inputs.push(("--audio tone.wav", "audio slice encoded"));
        }
        for ty in ["F32", "F16", "BF16", "Q8_0"] {
            run(ggufkit("convert -o mmproj.gguf --mmproj --outtype").arg(ty).arg(&checkpoint).current_dir(&folder));
            for (input, sign) in &inputs {
                let arguments = format!("{input} -p What -n 1 -t 1 -v --image-min-tokens 8 --image-max-tokens 32");
                println!("{} in {ty}: {input}", checkpoint.display());
                run_whole(&mut mtmd(folder.path(), &arguments), sign);
            }
        }
    }
}

#[test]
fn smolvlm_describes_an_image() {
    let folder = scratch();
    std::fs::write(folder.path().join("disc.ppm"), red_disc(512)).unwrap();
    for arguments in [
        format!("convert {SMOLVLM} -o model.gguf --outtype F32"),
        format!("convert {SMOLVLM} -o mmproj.gguf --outtype F32 --mmproj"),
        "validate model.gguf --mmproj mmproj.gguf --strict --no-data".into(),
        // One tile in place of seventeen, which would take this build of llama.cpp many minutes.
        "edit mmproj.gguf --set clip.vision.preproc_image_size=512".into(),
    ] {
        run(ggufkit(&arguments).current_dir(&folder));
    }
    let question = "What shape is in this image, and what color is it?";
    let [answer, _] = run(mtmd(folder.path(), "--image disc.ppm -n 20 -p").arg(question));
    println!("{answer}");
    let answer = answer.to_lowercase();
    assert!(answer.contains("red") && answer.contains("circle"), "{answer}");
}
