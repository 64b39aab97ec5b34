//! The flags that say what becomes of a result.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::metrics::SloTargets;
use crate::tools::render::Format;

pub const RESULT: &str = "Result";

// What both commands do with their result.
#[derive(Args, Clone, Debug)]
pub struct ResultArgs {
    /// How to print the result
    #[arg(long, default_value = "table", ignore_case = true, help_heading = RESULT)]
    pub format: Format,
    /// Also write the result as JSON, to serve as a later baseline
    #[arg(long, value_name = "FILE", help_heading = RESULT)]
    pub save: Option<PathBuf>,
    #[command(flatten)]
    pub targets: Targets,
    /// Compare with an earlier JSON result, and exit with 3 on a regression
    #[arg(long, value_name = "FILE", help_heading = RESULT)]
    pub baseline: Option<PathBuf>,
    /// How far the median output speed may fall
    #[arg(long, value_name = "PERCENT", default_value = "10%", requires = "baseline", value_parser = percent::<99>, help_heading = RESULT)]
    pub threshold: f64,
    /// How far the median TTFT may rise [default: bench only shows it, report 100%]
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = percent::<10_000>, help_heading = RESULT)]
    pub ttft_threshold: Option<f64>,
    /// The share of failed requests that a comparison bears [default: bench 0%, report 1%]
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = percent::<100>, help_heading = RESULT)]
    pub max_failed: Option<f64>,
}

#[derive(Args, Clone, Debug)]
pub struct Targets {
    /// The time to first token that a good request stays within
    #[arg(long, value_name = "DURATION", env = "TOKTACH_SLO_TTFT", default_value = "1s", value_parser = crate::duration::above_zero, help_heading = RESULT)]
    slo_ttft: Duration,
    /// The output speed that a good request reaches
    #[arg(long, value_name = "TOKENS/S", env = "TOKTACH_SLO_OUTPUT_SPEED", default_value = "20", value_parser = speed, help_heading = RESULT)]
    slo_output_speed: f64,
}

impl Targets {
    pub fn slo(&self) -> SloTargets {
        SloTargets {
            output_speed: self.slo_output_speed,
            time_to_first_token: self.slo_ttft,
        }
    }
}

fn speed(text: &str) -> Result<f64, &'static str> {
    (text.trim().parse().ok())
        .filter(|speed: &f64| speed.is_finite() && *speed > 0.0)
        .ok_or("expected tokens per second, such as 20")
}

/// `10%` or `10`, as a fraction.
pub fn percent<const MAX: u32>(text: &str) -> Result<f64, String> {
    let number = text
        .trim()
        .trim_end_matches('%')
        .trim_end()
        .parse::<f64>()
        .ok();
    let number = number
        .filter(|number| (0.0..=f64::from(MAX)).contains(number))
        .ok_or_else(|| format!("expected a percentage from 0% to {MAX}%"))?;
    if number > 0.0 && number < 1.0 && !text.contains('%') {
        return Err(format!(
            "write {number}% or {:.0}%, whichever you mean",
            number * 100.0
        ));
    }
    Ok(number / 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fraction_is_not_taken_for_a_percentage() {
        assert_eq!(percent::<99>("10"), Ok(0.1));
        assert_eq!(percent::<99>("0.5%"), Ok(0.005));
        assert_eq!(
            percent::<99>("0.1"),
            Err("write 0.1% or 10%, whichever you mean".into())
        );
        assert!(percent::<99>("NaN").is_err());
    }
}
