//! What a chat template writes after the assistant's answer.
//!
//! Rendering a stranger's template takes a process of its own to bound its memory, which opening a checkpoint
//! cannot start. So this reads the syntax tree once, for a single message from the assistant, and follows only
//! text, roles and conditions on them. `verify` renders the template, and so checks the result.

use std::collections::HashMap;

use minijinja::machinery::ast::{BinOp, BinOpKind, Call, CallArg, Expr, ForLoop, Stmt, UnaryOpKind};

use crate::validate::with_syntax_tree;

/// Private-use characters that stand for the answer, for the end of the loop over messages, and for unknown text.
const ANSWER: char = '\u{e000}';
const LOOP_END: char = '\u{e001}';
const UNKNOWN: char = '\u{e002}';
/// Only the end of a text matters, and a template may double one at every step.
const MAX_TEXT_BYTES: usize = 512;
const MAX_DEPTH: usize = 100;

#[derive(Clone, PartialEq)]
enum Value {
    Unknown,
    Undefined,
    Flag(bool),
    Text(String),
    Message,
    Loop,
}

struct Reader<'a> {
    variables: HashMap<&'a str, Value>,
    written: String,
}

/// The texts that follow an answer: within its turn, and then after each loop. Empty if no answer was found.
pub(in crate::checkpoint) fn texts_after_answer(template: &str, eos_token: &str) -> Vec<String> {
    let read = |tree: &Stmt| {
        let variables = [("messages", Value::Unknown), ("eos_token", Value::text(eos_token))];
        let mut reader = Reader { variables: variables.into(), written: String::new() };
        reader.statement(tree, 0);
        reader.written
    };
    let written = with_syntax_tree(template, read).unwrap_or_default();
    written.rsplit_once(ANSWER).map_or(Vec::new(), |(_, rest)| rest.split(LOOP_END).map(Into::into).collect())
}

impl Value {
    fn text(text: &str) -> Self {
        Self::Text(text[text.ceil_char_boundary(text.len().saturating_sub(MAX_TEXT_BYTES))..].into())
    }

    fn answer() -> Self {
        Self::Text(ANSWER.into())
    }

    fn holds_answer(&self) -> bool {
        matches!(self, Self::Text(text) if text.contains(ANSWER))
    }

    fn truth(&self) -> Option<bool> {
        match self {
            Self::Unknown => None,
            Self::Undefined => Some(false),
            Self::Flag(flag) => Some(*flag),
            Self::Text(text) => Some(!text.is_empty()),
            Self::Message | Self::Loop => Some(true),
        }
    }

    fn printed(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Undefined => String::new(),
            _ => UNKNOWN.into(),
        }
    }

    fn field(self, name: &str) -> Self {
        match (self, name) {
            (Self::Message, "role") => Self::text("assistant"),
            (Self::Message, "content") => Self::answer(),
            (Self::Message | Self::Undefined, _) => Self::Undefined,
            (Self::Loop, "last") => Self::Flag(true),
            (Self::Loop, "first") => Self::Flag(false),
            (other, _) => other.transformed(),
        }
    }

    /// After a filter, a method or a slice, the answer is still the answer.
    fn transformed(self) -> Self {
        if self.holds_answer() { self } else { Self::Unknown }
    }
}

impl<'a> Reader<'a> {
    fn statements(&mut self, statements: &[Stmt<'a>], depth: usize) {
        if depth < MAX_DEPTH {
            statements.iter().for_each(|statement| self.statement(statement, depth + 1));
        }
    }

    fn statement(&mut self, statement: &Stmt<'a>, depth: usize) {
        match statement {
            Stmt::Template(template) => self.statements(&template.children, depth),
            Stmt::EmitRaw(raw) => self.written += raw.raw,
            Stmt::EmitExpr(emit) => self.written += &self.value(&emit.expr, depth).printed(),
            // An unknown condition mostly guards a special case, such as a tool call or a refusal.
            Stmt::IfCond(choice) => match self.value(&choice.expr, depth).truth() {
                Some(true) => self.statements(&choice.true_body, depth),
                _ => self.statements(&choice.false_body, depth),
            },
            Stmt::ForLoop(repeat) => self.for_loop(repeat, depth),
            Stmt::Set(set) => self.assign(&set.target, self.value(&set.expr, depth)),
            Stmt::SetBlock(set) => {
                let start = self.written.len();
                self.statements(&set.body, depth);
                let text = self.written.split_off(start);
                self.assign(&set.target, Value::text(&text));
            }
            Stmt::WithBlock(block) => self.statements(&block.body, depth),
            Stmt::FilterBlock(block) => self.statements(&block.body, depth),
            _ => {}
        }
    }

    fn assign(&mut self, target: &Expr<'a>, value: Value) {
        if let Expr::Var(variable) = target {
            self.variables.insert(variable.id, value);
        }
    }

    /// A loop over anything unknown is taken to be over the messages.
    fn for_loop(&mut self, repeat: &ForLoop<'a>, depth: usize) {
        match self.value(&repeat.iter, depth) {
            Value::Unknown => {
                self.assign(&repeat.target, Value::Message);
                self.variables.insert("loop", Value::Loop);
                self.statements(&repeat.body, depth);
                self.written.push(LOOP_END);
            }
            parts if parts.holds_answer() => self.written.push(ANSWER),
            _ => {}
        }
    }

    fn value(&self, expression: &Expr<'a>, depth: usize) -> Value {
        if depth >= MAX_DEPTH {
            return Value::Unknown;
        }
        let value = |inner: &Expr<'a>| self.value(inner, depth + 1);
        match expression {
            Expr::Const(constant) => match constant.value.as_str() {
                Some(text) => Value::text(text),
                None if constant.value.is_number() => Value::Unknown,
                None => Value::Flag(constant.value.is_true()),
            },
            Expr::Var(variable) => self.variables.get(variable.id).cloned().unwrap_or(Value::Undefined),
            Expr::GetAttr(get) => value(&get.expr).field(get.name),
            Expr::GetItem(get) => value(&get.expr).field(&value(&get.subscript_expr).printed()),
            Expr::Slice(slice) => value(&slice.expr).transformed(),
            Expr::Filter(filter) => filter.expr.as_ref().map_or(Value::Unknown, |inner| value(inner).transformed()),
            Expr::Call(call) => self.call(call, depth + 1),
            Expr::BinOp(operation) => self.binary(operation, depth + 1),
            Expr::UnaryOp(operation) if matches!(operation.op, UnaryOpKind::Not) => {
                value(&operation.expr).truth().map_or(Value::Unknown, |truth| Value::Flag(!truth))
            }
            Expr::IfExpr(choice) => match value(&choice.test_expr).truth() {
                Some(true) => value(&choice.true_expr),
                _ => choice.false_expr.as_ref().map_or(Value::Undefined, value),
            },
            Expr::Test(test) => match (value(&test.expr), test.name) {
                (Value::Unknown, _) => Value::Unknown,
                (tested, "defined") => Value::Flag(tested != Value::Undefined),
                (tested, "string") => Value::Flag(matches!(tested, Value::Text(_))),
                (Value::Text(_), "none" | "mapping") => Value::Flag(false),
                _ => Value::Unknown,
            },
            _ => Value::Unknown,
        }
    }

    /// A macro that is given the answer, or its message, is taken to write the answer.
    fn call(&self, call: &Call<'a>, depth: usize) -> Value {
        let mut arguments = call.args.iter().filter_map(|argument| match argument {
            CallArg::Pos(inner) | CallArg::Kwarg(_, inner) => Some(self.value(inner, depth)),
            _ => None,
        });
        let Expr::GetAttr(method) = &call.expr else {
            let writes = arguments.any(|argument| argument.holds_answer() || argument == Value::Message);
            return if writes { Value::answer() } else { Value::Unknown };
        };
        match (self.value(&method.expr, depth), method.name, arguments.next()) {
            (Value::Message, "get", Some(name)) => Value::Message.field(&name.printed()),
            (_, "startswith" | "endswith", _) => Value::Unknown,
            (receiver, ..) => receiver.transformed(),
        }
    }

    fn binary(&self, operation: &BinOp<'a>, depth: usize) -> Value {
        let left = self.value(&operation.left, depth);
        if let (BinOpKind::In, Value::Text(_), Expr::List(list)) = (&operation.op, &left, &operation.right) {
            return Value::Flag(list.items.iter().any(|item| self.value(item, depth) == left));
        }
        let right = self.value(&operation.right, depth);
        let has_text = matches!(left, Value::Text(_)) || matches!(right, Value::Text(_));
        let are_known = left != Value::Unknown && right != Value::Unknown;
        match (&operation.op, left.truth(), right.truth()) {
            (BinOpKind::Add | BinOpKind::Concat, ..) if has_text => Value::text(&(left.printed() + &right.printed())),
            (BinOpKind::Eq, ..) if are_known => Value::Flag(left == right),
            (BinOpKind::Ne, ..) if are_known => Value::Flag(left != right),
            (BinOpKind::In, ..) if right == Value::Message => {
                Value::Flag(right.field(&left.printed()) != Value::Undefined)
            }
            (BinOpKind::In, ..) if are_known => Value::Flag(right.printed().contains(&left.printed())),
            (BinOpKind::ScAnd, Some(false), _) | (BinOpKind::ScOr, Some(true), _) => left,
            (BinOpKind::ScAnd, Some(true), _) | (BinOpKind::ScOr, Some(false), _) => right,
            (BinOpKind::ScAnd, None, Some(false)) | (BinOpKind::ScOr, None, Some(true)) => right,
            _ => Value::Unknown,
        }
    }
}
