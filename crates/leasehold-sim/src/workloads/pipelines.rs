//! Gives a random job chains, failure policies and a `serial` value.

use leasehold_model::{Each, JobSpec, MayFail, Overlap, StepSpec, When, graph};

use crate::dice::Dice;

pub fn add_to(job: &mut JobSpec, dice: &mut Dice) {
    for position in 0..job.tasks.len() {
        let lists = job.tasks[..position].iter().filter(|(_, step)| step.each.is_some());
        let earlier = dice.choose(lists.map(|(name, _)| name.clone())).filter(|_| dice.percent(60));
        let step = &mut job.tasks[position].1;
        match earlier {
            Some(earlier) => follow(step, earlier, dice),
            None => lead(step, dice),
        }
    }
    let tasks = job.tasks.iter_mut().map(|(_, step)| &mut step.task);
    for command in tasks.chain(&mut job.commit).chain(&mut job.cleanup).filter(|task| task.run.is_some()) {
        command.condition = dice.percent(70).then(|| "true".into());
    }
    job.stop_on_failure = dice.percent(30);
    if dice.percent(50) {
        job.serial = Some("deploy".into());
        job.overlap = Some(dice.pick(&[Overlap::Queue, Overlap::Replace, Overlap::Replace, Overlap::Skip]));
    }
    // A chain that needs the whole of one of its own steps cannot have a bound.
    if graph::resolve(job).is_err() {
        job.tasks.iter_mut().for_each(|(_, step)| step.parallel = None);
    }
}

fn follow(step: &mut StepSpec, earlier: String, dice: &mut Dice) {
    step.each = Some(Each::With(earlier));
    step.needs.retain(|_| dice.percent(30));
    step.when = if dice.percent(20) { When::Always } else { When::Succeeded };
}

fn lead(step: &mut StepSpec, dice: &mut Dice) {
    if step.each.is_none() && dice.percent(50) {
        let values = (0..dice.roll(1..=4)).map(|value| format!("v{value}")).collect();
        step.each = Some(Each::Matrix(vec![("VALUE".into(), values)]));
    }
    step.parallel = (step.each.is_some() && dice.percent(60)).then(|| dice.roll(1..=2));
    step.may_fail =
        dice.percent(50).then(|| dice.pick(&[MayFail::ALL, MayFail::items(1), MayFail::percent(50.0)]));
}
