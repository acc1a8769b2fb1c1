//! A file of tasks, read as each of the three kinds.

use anyhow::Result;
use ggufkit_exec::internal::count_tasks;
use ggufkit_exec::job::TaskKind;

pub fn run(input: &[u8]) -> Result<()> {
    let kinds = [TaskKind::HellaSwag, TaskKind::Winogrande, TaskKind::MultipleChoice];
    let [first, second, third] = kinds.map(|kind| count_tasks(kind, input));
    let count = first.or(second).or(third)?;
    assert!((1..input.len()).contains(&count), "{count} tasks");
    Ok(())
}

pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let numbers = |numbers: &[u32]| numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>();
    let text = |text: &str| [&numbers(&[text.len() as u32]), text.as_bytes()].concat();
    let choices = [numbers(&[1, 8]), text("Why?"), numbers(&[2]), text("a"), text("b"), numbers(&[0, 1, 0])];
    Ok(vec![
        b"A context\n2\na\nb\nc\nd\n".into(),
        b"0,\"Well, _ won.\",a,b,1\n1,_ lost.,a,b,2\n".into(),
        choices.concat(),
    ])
}
