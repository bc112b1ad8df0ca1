//! Listing, golden files, real tensors, and mistakes on the command line.

use std::fs;
use std::process::Stdio;

use bitexact_api::{Container, Tensor, Tensors, bf16};

use crate::Folder;

crate::tests![
    list_shows_every_backend_and_why_one_is_unavailable,
    mistyped_names_get_a_suggestion,
    known_deviations_show_and_do_not_change_the_exit_code,
    golden_files_export_and_check,
    a_checkpoints_own_values_reach_the_kernel,
    identify_tells_dialects_from_mistakes,
    colour_and_closed_pipes_are_respected,
    help_has_examples_and_shells_have_completions,
];

fn list_shows_every_backend_and_why_one_is_unavailable() {
    let folder = Folder::new();
    let list = folder.run("list --json").exits(0).json();
    let backends = list["backends"].as_array().unwrap();
    let names: Vec<&str> =
        backends.iter().map(|backend| backend["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["half", "simd", "torch", "torch-cuda", "cuda", "cuda-emulated", "files"]);
    for backend in backends.iter().filter(|backend| backend["available"] == false) {
        let (name, reason) =
            (backend["name"].as_str().unwrap(), backend["reason"].as_str().unwrap());
        folder.run(&format!("run --backend {name}")).exits(2).says(reason);
    }
}

fn mistyped_names_get_a_suggestion() {
    let folder = Folder::new();
    folder.run("run --backend hafl").exits(2).says("did you mean half?");
    folder
        .run("run --backend half --op cast.f32_to_bf61")
        .exits(2)
        .says("did you mean cast.f32_to_bf16?");
    folder.run("run --backend half --op scan").exits(2).says("did you mean state.scan?");
    folder.run("run --backend half --shard 0/2").exits(2).says("I from 1 to N");
    folder.run("run --backend half --evidence").exits(2).says("--report");
    folder.run("replay case.safetensors").exits(2).says("exactly one --backend or --exec");
}

fn known_deviations_show_and_do_not_change_the_exit_code() {
    let folder = Folder::new();
    let ran = folder
        .run("run --backend half --op cast.bf16_to_f32 --json")
        .exits(0)
        .says("signalling NaN");
    assert!(ran.json()["summary"]["expected_failures"].as_u64() > Some(0));
}

fn golden_files_export_and_check() {
    let folder = Folder::new();
    let built_in = folder.run("golden check --json").exits(0).json();
    folder.run("golden export out").exits(0);
    folder.run("golden export out").exits(0);
    assert_eq!(folder.run("golden check out --json").exits(0).json()["agreed"], built_in["agreed"]);

    let path = folder.path("out/vectors/lens.mean/count-13.safetensors");
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, &bytes).unwrap();
    folder.run("golden check out").exits(1).says("count-13.safetensors");
    folder.run("golden export out").exits(2).says("is not replaced");
    assert_eq!(fs::read(&path).unwrap(), bytes);

    fs::write(&path, &bytes[..100]).unwrap();
    folder.run("golden check out").exits(2).says("not a valid safetensors file");
    fs::create_dir(folder.path("empty")).unwrap();
    folder.run("golden check empty").exits(2).says("found none");
}

fn a_checkpoints_own_values_reach_the_kernel() {
    let folder = Folder::new();
    let save = |name: &str, tensors| {
        fs::write(folder.path(name), Container::default().with_group("", &tensors).to_bytes())
            .unwrap()
    };
    let weights = (0..4097).map(|index| bf16::from_f32(index as f32 / 999.0 - 2.0)).collect();
    let mask = Tensor::new(&[2, 128], vec![f32::NEG_INFINITY; 256]);
    save(
        "model.safetensors",
        Tensors::one("w", Tensor::new(&[17, 241], weights))
            .with("mask", mask)
            .with("steps", Tensor::scalar(3i64)),
    );

    let report = folder.run("run --backend simd --op state.* --op b93.* --op lens.* --class checkpoint --class views --tensors model.safetensors --json").exits(0).json();
    assert_eq!(
        (
            &report["checkpoint"]["tensors"],
            &report["checkpoint"]["elements_used"],
            &report["complete"]
        ),
        (&2.into(), &4353.into(), &true.into())
    );
    let last_class =
        |op: &serde_json::Value| op["classes"].as_array().unwrap().last().unwrap().clone();
    assert!(
        report["backends"][0]["ops"]
            .as_array()
            .unwrap()
            .iter()
            .all(|op| last_class(op)["class"] == "checkpoint")
    );

    // This kernel crashes on 4097 elements, which is the size of `w`.
    let crashed = folder.run("run @crashes --tensors model.safetensors --json").exits(1).json();
    assert_eq!(last_class(&crashed["backends"][0]["ops"][0])["counts"]["failed"], 1);

    save("integers.safetensors", Tensors::one("steps", Tensor::scalar(3i64)));
    folder
        .run("run --backend half --tensors integers.safetensors")
        .exits(2)
        .says("integers.safetensors: expected a tensor of F32");
}

fn identify_tells_dialects_from_mistakes() {
    let folder = Folder::new();
    folder.run("identify @right").exits(0).says("cast.f32_to_bf16: follows the definition");
    folder.run("identify @truncates").exits(1).says("follows none").says("expected");
    folder
        .run("identify --backend simd --op gguf.quantize")
        .exits(0)
        .says("type=q8_0: follows dialect=avx\n");
    folder.run("identify @declines").exits(2);
}

fn colour_and_closed_pipes_are_respected() {
    let folder = Folder::new();
    let has_colour = |variables: &[&str]| {
        let mut command = folder.command("run @right");
        command
            .env_remove("NO_COLOR")
            .envs(variables.iter().map(|name| (name, "1")))
            .output()
            .unwrap()
            .stdout
            .contains(&0x1B)
    };
    assert_eq!([&[][..], &["CLICOLOR_FORCE"], &["NO_COLOR"]].map(has_colour), [false, true, false]);

    let mut run = folder
        .command("run @truncates")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(run.stdout.take());
    let output = run.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), String::from_utf8_lossy(&output.stderr).contains("error")),
        (Some(1), false)
    );
}

fn help_has_examples_and_shells_have_completions() {
    let folder = Folder::new();
    for command in [
        "--help",
        "run --help",
        "replay --help",
        "identify --help",
        "golden --help",
        "report --help",
    ] {
        folder.run(command).exits(0).says("Example");
    }
    folder.run("completions bash").exits(0).says("--evidence");
}
