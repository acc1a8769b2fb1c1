//! Flags that set nothing in ggufkit. One that cannot change the result is accepted with a note,
//! and one that would is refused by name.

use std::marker::PhantomData;

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::LONG_FORMS;
use crate::output::{self, usage};

/// What follows a flag.
#[derive(Clone, Copy, Debug)]
pub enum Takes {
    Nothing,
    Number,
    Text,
    /// `on`, `off` or the like. Left out, it means `on`.
    Switch,
    /// One of these words, or several between commas.
    OneOf(&'static [&'static str]),
}

/// Flags that are treated alike.
#[derive(Clone, Copy, Debug)]
pub struct Flag {
    /// Long names between spaces. A single letter is the short form of the name after it.
    names: &'static str,
    takes: Takes,
    /// Values that ask for what ggufkit does anyway.
    honoured: &'static [&'static str],
    is_refused: bool,
    reason: &'static str,
}

/// Flags that have no effect, since `reason`.
pub const fn noted(names: &'static str, takes: Takes, reason: &'static str) -> Flag {
    Flag { names, takes, honoured: &[], is_refused: false, reason }
}

/// Flags that are an error, with `reason` as the advice.
pub const fn refused(names: &'static str, takes: Takes, reason: &'static str) -> Flag {
    Flag { is_refused: true, ..noted(names, takes, reason) }
}

impl Flag {
    /// Lets these values, and comma-separated lists of them, pass without a word.
    pub const fn unless(self, honoured: &'static [&'static str]) -> Self {
        Self { honoured, ..self }
    }

    /// Each long name, with its letter.
    fn names(&self) -> impl Iterator<Item = (&'static str, Option<char>)> {
        let mut letter = None;
        self.names.split(' ').filter_map(move |name| {
            let before = std::mem::replace(&mut letter, name.parse::<char>().ok());
            letter.is_none().then_some((name, before))
        })
    }

    fn argument(&self, name: &'static str, letter: Option<char>) -> Arg {
        let argument = Arg::new(name).long(name).short(letter).hide(true).action(ArgAction::Append);
        match self.takes {
            Takes::Nothing => argument.num_args(0).default_missing_value(""),
            Takes::Number => argument
                .allow_negative_numbers(true)
                .value_parser(|text: &str| text.parse::<i64>().map(|n| n.to_string())),
            Takes::Text => argument.allow_negative_numbers(true),
            Takes::Switch => argument
                .num_args(0..=1)
                .default_missing_value("on")
                .value_parser(["on", "off", "auto", "1", "0", "true", "false"]),
            Takes::OneOf(words) => argument.value_parser(words.to_vec()).value_delimiter(','),
        }
    }
}

/// A command's list of such flags.
pub trait FlagTable {
    const FLAGS: &[Flag];
}

/// The flags of table `T` that were given and are not honoured, each as it is shown to the user.
#[derive(Debug)]
pub struct TableArgs<T>(Vec<(String, &'static Flag)>, PhantomData<T>);

impl<T> TableArgs<T> {
    /// Fails on a refused flag, or prints one note for each reason that others have no effect.
    pub fn settle(&self) -> Result<()> {
        if let Some((given, flag)) = self.0.iter().find(|(_, flag)| flag.is_refused) {
            bail!(usage!("{given} is not supported: {}", flag.reason));
        }
        for group in self.0.chunk_by(|(_, a), (_, b)| a.reason == b.reason) {
            let given: Vec<_> = group.iter().map(|(given, _)| given.as_str()).collect();
            output::note(format!("{}: no effect, since {}", given.join(", "), group[0].1.reason));
        }
        Ok(())
    }
}

/// Such as `--n-gpu-layers 99 (-ngl)`, since either spelling may be the one in the script.
fn shown(name: &str, letter: Option<char>, value: &str) -> String {
    let long = format!("--{name}");
    let one_dash = LONG_FORMS.iter().find(|form| form.1 == long).map(|form| form.0.to_string());
    let other = letter.map(|letter| format!("-{letter}")).or(one_dash);
    format!("{long} {value}").trim_end().to_string() + &other.map_or(String::new(), |other| format!(" ({other})"))
}

impl<T: FlagTable> clap::FromArgMatches for TableArgs<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for flag in T::FLAGS {
            for (name, letter) in flag.names() {
                let mut values = matches.get_many::<String>(name).into_iter().flatten();
                let value = values.find(|value| !value.split(',').all(|item| flag.honoured.contains(&item)));
                given.extend(value.map(|value| (shown(name, letter, value), flag)));
            }
        }
        Ok(Self(given, PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

impl<T: FlagTable> clap::Args for TableArgs<T> {
    fn augment_args(command: Command) -> Command {
        command.args(T::FLAGS.iter().flat_map(|flag| flag.names().map(|(name, letter)| flag.argument(name, letter))))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
