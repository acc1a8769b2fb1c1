//! Handing out tasks in order to rayon's threads.

use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

/// Runs `work` on every task. Each element of `states` is one worker's scratch space.
///
/// Unlike a parallel iterator, which gives each thread a distant half, this keeps the threads next
/// to one another in a file or a matrix, and a slow thread simply takes fewer tasks.
pub fn share<State: Send, Task: Send>(
    states: &mut [State],
    mut tasks: impl Iterator<Item = Task> + Send,
    work: impl Fn(&mut State, Task) + Sync,
) {
    let Some(first) = tasks.next() else { return };
    let Some(second) = tasks.next() else { return work(&mut states[0], first) };
    let tasks = [first, second].into_iter().chain(tasks);
    let workers = tasks.size_hint().1.unwrap_or(usize::MAX).min(states.len());
    let tasks = Mutex::new(tasks);
    let next = || tasks.lock().unwrap_or_else(PoisonError::into_inner).next();
    states[..workers].par_iter_mut().with_max_len(1).for_each(|state| {
        while let Some(task) = next() {
            work(state, task);
        }
    });
}
