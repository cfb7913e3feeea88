//! Reading and summing up measurements.

use std::process::{Command, Stdio};

use crate::Result;

pub const MIB: f64 = (1 << 20) as f64;

/// Runs a program that prints one JSON object, and returns a number in that.
pub fn from_json(command: &mut Command, name: &str) -> Result<f64> {
    let output = command.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("{:?} ended with {}", command.get_program(), output.status).into());
    }
    let result: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    Ok(result[name].as_f64().ok_or_else(|| format!("there is no {name} in {result}"))?)
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median of some runs.
pub fn median_of(runs: usize, run: impl FnMut() -> Result<f64>) -> Result<f64> {
    Ok(median(std::iter::repeat_with(run).take(runs).collect::<Result<_>>()?))
}
