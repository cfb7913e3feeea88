//! What tasks that keep their progress do. Each has a program, which every attempt performs from the top.

mod performance;

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_engine::Grant;
use leasehold_model::{Json, TaskId};

pub use self::performance::{Act, Performance, Stamp};
use crate::env::Env;

pub const TOPICS: [&str; 2] = ["go", "stop"];
/// Children may have programs too, so without a bound a family might never end.
const MOST_PROGRAMS: usize = 24;

#[derive(Clone, Debug)]
enum Op {
    /// Takes so long, unless it is saved.
    Step(Duration),
    /// Overwrites the one value that the task has.
    Checkpoint,
    Emit,
    Sleep(Duration),
    Receive {
        topics: Vec<String>,
        timeout: Option<Duration>,
    },
    Spawn(Json),
    /// Waits for all the children so far.
    Join,
    /// May ask to be tried again after so long.
    Postpone(Duration),
}

/// Each op with the name that it saves under.
type Program = Vec<(String, Op)>;

#[derive(Default)]
pub struct Programs {
    /// For each task that has been started, its program if it has one.
    of_tasks: BTreeMap<TaskId, Option<Program>>,
    count: usize,
}

impl Env {
    /// What an attempt is to do, if its task has a program. The code may have changed since the last attempt.
    pub fn draw_performance(&mut self, grant: &Grant) -> Option<Performance> {
        let task = grant.terms.token.task;
        let mut program = match self.programs.of_tasks.remove(&task) {
            Some(known) => known,
            None if grant.situation.is_hedged => None,
            None => self.draw_program(),
        };
        if let Some(program) = program.as_mut().filter(|_| self.is_stormy() && self.dice.percent(10)) {
            let step = (format!("new{}", self.fresh_id()), Op::Step(self.dice.span(1..=500)));
            program.insert(self.dice.index(program.len()), step);
        }
        self.programs.of_tasks.insert(task, program.clone());
        Some(Performance::new(program?, grant.situation.has_saved, self.scene.features.files))
    }

    fn draw_program(&mut self) -> Option<Program> {
        if self.programs.count >= MOST_PROGRAMS || !self.dice.percent(self.scene.programs_percent) {
            return None;
        }
        self.programs.count += 1;
        let ops: Vec<Op> = (0..self.dice.roll(1..=5)).flat_map(|_| self.draw_ops()).collect();
        Some(ops.into_iter().enumerate().map(|(number, op)| (format!("op{number}"), op)).collect())
    }

    fn draw_ops(&mut self) -> Vec<Op> {
        let dice = &mut self.dice;
        match dice.roll(0..=11) {
            0..=2 => {
                let longest = self.scene.longest_run_millis.min(5000);
                (0..dice.roll(1..=4)).map(|_| Op::Step(dice.span(1..=longest))).collect()
            }
            3 | 4 => vec![Op::Checkpoint, Op::Step(dice.span(1..=1000)), Op::Checkpoint],
            5 => vec![Op::Emit, Op::Emit],
            6 => vec![Op::Sleep(dice.millis(1..=20_000))],
            7 | 8 => {
                let topics = dice.pick(&[&TOPICS[..1], &TOPICS[1..], &TOPICS[..]]);
                let timeout = dice.percent(40).then(|| dice.millis(1..=20_000));
                vec![Op::Receive { topics: topics.iter().map(|&topic| topic.into()).collect(), timeout }]
            }
            9 => vec![Op::Postpone(dice.millis(1..=10_000))],
            _ => {
                let (children, joins) = (dice.roll(1..=3), dice.percent(75));
                (0..children).map(|_| Op::Spawn(self.draw_child())).chain(joins.then_some(Op::Join)).collect()
            }
        }
    }

    /// Children have a `serial` value of their own. With two, parents could wait for each other's children.
    fn draw_child(&mut self) -> Json {
        let features = self.scene.features;
        let mut child = features.task(self);
        while child.run.is_some() && self.dice.percent(90) {
            child = features.task(self);
        }
        child.files.clear();
        child.serial = child.serial.map(|_| "children".into());
        Json::from_value(&child).expect("a spec is JSON")
    }
}
