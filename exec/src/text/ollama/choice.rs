//! A table of situations as nested conditions, without those that make no difference.

use super::dialogue::{Place, Role, Situation};

#[derive(Clone, Copy, Debug)]
pub enum Condition {
    Role(Role),
    Previous(Option<Role>),
    HasSystem,
    Last,
    UserFollows,
}

impl Condition {
    /// Together they tell any two situations apart. Of those that serve equally well, the first is taken.
    const ALL: [Self; 10] = [
        Self::Previous(None),
        Self::Role(Role::User),
        Self::Role(Role::Assistant),
        Self::Role(Role::System),
        Self::Previous(Some(Role::User)),
        Self::Previous(Some(Role::Assistant)),
        Self::Previous(Some(Role::System)),
        Self::HasSystem,
        Self::Last,
        Self::UserFollows,
    ];

    fn holds(self, situation: Situation) -> bool {
        match self {
            Self::Role(role) => situation.next.is_some_and(|(next, _)| next == role),
            Self::Previous(role) => situation.previous == role,
            Self::HasSystem => situation.has_system,
            Self::Last => matches!(situation.next, Some((_, Place::Last))),
            Self::UserFollows => matches!(situation.next, Some((_, Place::Earlier))),
        }
    }
}

#[derive(Debug)]
pub enum Choice<T> {
    Always(T),
    If(Condition, Box<Self>, Box<Self>),
}

impl<T: Clone + Default + PartialEq> Choice<T> {
    /// Conditions that give each row's value in its situation.
    pub fn of(rows: &[(Situation, T)]) -> Self {
        let split = |condition: Condition| {
            let (yes, no): (Vec<_>, Vec<_>) = rows.iter().cloned().partition(|row| condition.holds(row.0));
            (!yes.is_empty() && !no.is_empty()).then_some((condition, yes, no))
        };
        let splits = Condition::ALL.into_iter().filter_map(split);
        match splits.min_by_key(|(_, yes, no)| distinct(yes) + distinct(no)) {
            Some((condition, yes, no)) if distinct(rows) > 1 => {
                Self::If(condition, Box::new(Self::of(&yes)), Box::new(Self::of(&no)))
            }
            _ => Self::Always(rows.first().map(|(_, value)| value.clone()).unwrap_or_default()),
        }
    }

    pub fn get(&self, situation: Situation) -> &T {
        match self {
            Self::Always(value) => value,
            Self::If(condition, yes, _) if condition.holds(situation) => yes.get(situation),
            Self::If(_, _, no) => no.get(situation),
        }
    }
}

/// The number of different values.
fn distinct<T: PartialEq>(rows: &[(Situation, T)]) -> usize {
    (0..rows.len()).filter(|&index| rows[..index].iter().all(|(_, value)| *value != rows[index].1)).count()
}
