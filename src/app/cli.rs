//! The command line. The sidecar's flags come from the table of settings.

use clap::{Arg, ArgAction, ArgMatches, FromArgMatches, Subcommand};
use clap_complete::Shell;
use itertools::Itertools;

use super::config::{Kind, SETTINGS, Setting, Sources};
use crate::tools::bench::BenchArgs;
use crate::tools::gate::GateArgs;
use crate::tools::report::ReportArgs;

const ABOUT: &str =
    "A tachometer for LLM serving: a transparent sidecar that exports live token speed";
const MORE: &str = "Run `toktach --help` for every setting, with examples.";
const EXAMPLES: &str = "\
Each setting is also a variable (--stall-after is TOKTACH_STALL_AFTER) and a key in the --config
file (stall_after). A flag beats a variable, which beats the file.

Examples:
  See it work, with a simulated engine:
    toktach demo
  Measure Ollama; clients then use port 8650, and Prometheus scrapes 8651:
    toktach --upstream localhost:11434
  Measure vLLM with its model's own vocabulary, on all interfaces, and push to a collector:
    toktach --upstream localhost:8000 --listen :8650 --admin-listen :8651 \\
        --tokenizer Qwen/Qwen3-8B --otlp-endpoint http://collector:4318";

#[derive(Debug, Subcommand)]
pub enum Command {
    Demo(super::demo::DemoArgs),
    /// Validate the configuration and print it resolved
    Check,
    Bench(Box<BenchArgs>),
    Report(Box<ReportArgs>),
    Gate(Box<GateArgs>),
    /// Tell the sidecar on this machine that the engine's present speed is intended
    Accept,
    Top(crate::tools::top::TopArgs),
    /// Exit 0 if a running sidecar is healthy, for containers with no shell
    Health {
        /// Ask /readyz, which fails during a drain, and not /healthz
        #[arg(long)]
        ready: bool,
    },
    /// Print a shell's completion script
    Completions {
        shell: Shell,
    },
}

/// Exits if the command line is wrong, or only asks for help.
pub fn parse() -> (Option<Command>, Sources) {
    let matches = command().get_matches();
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut sources = Sources::new(variables.collect());
    take_flags(&matches, &mut sources);
    let command = matches.subcommand().map(|(_, own)| {
        take_flags(own, &mut sources);
        Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    });
    (command, sources)
}

pub fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "toktach", &mut script);
    script
}

fn command() -> clap::Command {
    let flags = |command: clap::Command| {
        command
            .args(SETTINGS.iter().map(flag))
            .args_override_self(true)
    };
    let admin_flags = |command: clap::Command| {
        let leads_to_admin = |setting: &&Setting| matches!(setting.key, "admin_listen" | "config");
        command.args(SETTINGS.iter().filter(leads_to_admin).map(flag))
    };
    flags(Command::augment_subcommands(clap::Command::new("toktach")))
        .version(env!("CARGO_PKG_VERSION"))
        .about(ABOUT)
        .long_about(None)
        .override_usage("toktach --upstream <URL> [OPTIONS]\n       toktach <COMMAND>")
        .after_help(MORE)
        .after_long_help(EXAMPLES)
        .disable_help_subcommand(true)
        .max_term_width(110)
        .mut_subcommand("demo", |demo| {
            flags(demo).mut_arg("upstream", |upstream| upstream.hide(true))
        })
        .mut_subcommand("check", flags)
        .mut_subcommand("accept", admin_flags)
        .mut_subcommand("health", admin_flags)
}

fn flag(setting: &Setting) -> Arg {
    let default = setting.default.map(|it| format!(" [default: {it}]"));
    let default = default.unwrap_or_default();
    let (first_sentence, _) = setting.help.split_once(". ").unwrap_or((setting.help, ""));
    let first_sentence = first_sentence.trim_end_matches('.');
    let flag = Arg::new(setting.key)
        .long(setting.flag())
        .value_name(setting.value)
        .help(format!("{first_sentence}{default}"))
        .long_help(format!("{}{default}", setting.help))
        .help_heading(setting.group)
        .hide_short_help(setting.group != SETTINGS[0].group);
    match setting.kind {
        _ if setting.value == "BOOL" => flag.num_args(0..=1).default_missing_value("true"),
        Kind::List | Kind::Table => flag.action(ArgAction::Append),
        Kind::Single => flag.allow_negative_numbers(true),
    }
}

fn take_flags(matches: &ArgMatches, sources: &mut Sources) {
    for setting in SETTINGS {
        if let Ok(Some(mut values)) = matches.try_get_many::<String>(setting.key) {
            sources.set_flag(setting.key, values.join(","));
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_definition_is_sound_and_short_help_fits_a_screen() {
        super::command().debug_assert();
        let help = super::command().term_width(110).render_help().to_string();
        assert!(help.lines().count() <= 36, "{help}");
    }
}
