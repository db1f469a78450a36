//! From JSON to Avro's bytes. It takes what [`to_json`](super::to_json) writes, and a union's value
//! with or without its type's name around it.

use bigdecimal::BigDecimal;
use milena::{Error, Result};
use serde_json::{Map, Number, Value};

use super::binary::{Budget, check_growth, write_bytes, write_bytes_of, write_long};
use super::logical;
use super::types::{Field, Shape, Type, TypeId, Types};
use crate::problem::{Problem, Walked};

/// A JSON number with a fraction is read as a double, which keeps no more digits than these.
const EXACT_DIGITS: u64 = 15;

/// If the schema is a union, `branch` may say which of its types the value has, unless it is null.
pub(super) fn write(
    types: &Types,
    branch: Option<TypeId>,
    json: &[u8],
    output: &mut Vec<u8>,
) -> Result<()> {
    let value = serde_json::from_slice(json).map_err(Error::invalid_data)?;
    let budget = Budget::for_bytes(json.len());
    let mut encoder = Encoder { types, output, budget, is_in_default: false };
    Ok(match &types[types.root()].shape {
        Shape::Union(branches) => encoder.union(branches, branch, &value, 1),
        _ => encoder.value(types.root(), &value, 0),
    }?)
}

/// The bytes of a field that is missing.
pub(super) fn default(types: &Types, field: &Field) -> Walked<Vec<u8>> {
    let (mut output, budget) = (Vec::new(), Budget::for_bytes(0));
    let mut encoder = Encoder { types, output: &mut output, budget, is_in_default: true };
    encoder.record(std::slice::from_ref(field), &Map::new(), 0)?;
    Ok(output)
}

/// Fails if any default does not fit its type.
pub(super) fn check_defaults(types: &Types) -> Result<()> {
    for it in types.iter() {
        let checked = match &it.shape {
            Shape::Record(fields) => (fields.iter().filter(|field| field.default.is_some()))
                .try_for_each(|field| default(types, field).map(drop)),
            Shape::Enum { symbols, default: Some(default) } if !symbols.contains(default) => {
                Err(Problem::new(format_args!("it has no symbol {default}")))
            }
            _ => Ok(()),
        };
        checked.map_err(|problem| {
            Error::schema(format!("a default of {} is wrong: {problem}", it.name()))
        })?;
    }
    Ok(())
}

struct Encoder<'a> {
    types: &'a Types,
    output: &'a mut Vec<u8>,
    budget: Budget,
    /// A schema gives the default of a decimal or a UUID as its bytes.
    is_in_default: bool,
}

impl Encoder<'_> {
    fn value(&mut self, id: TypeId, value: &Value, depth: usize) -> Walked {
        self.budget.visit(depth)?;
        check_growth(self.output)?;
        let it = &self.types[id];
        let wrong = || Problem::new(format_args!("expected {}, not {}", it.name(), kind_of(value)));
        match (&it.shape, value) {
            (Shape::Null, Value::Null) => {}
            (Shape::Boolean, Value::Bool(flag)) => self.output.push(u8::from(*flag)),
            (Shape::Int | Shape::Long, Value::Number(number)) => {
                let fits = |n: &i64| matches!(it.shape, Shape::Long) || i32::try_from(*n).is_ok();
                let misfit = || Problem::new(format_args!("{number} does not fit {}", it.name()));
                write_long(self.output, integer(number).filter(fits).ok_or_else(misfit)?);
            }
            (Shape::Float, _) => {
                let number = logical::to_float(float(value).ok_or_else(wrong)?)?;
                self.output.extend(number.to_le_bytes());
            }
            (Shape::Double, _) => self.output.extend(float(value).ok_or_else(wrong)?.to_le_bytes()),
            (Shape::String, Value::String(text)) => {
                let text =
                    if self.is_in_default { text } else { logical::checked_string(it, text)? };
                write_bytes(self.output, text.as_bytes());
            }
            (Shape::Bytes | Shape::Fixed(_), _) => {
                let bytes = self.bytes_of(it, value).ok_or_else(wrong)??;
                write_bytes_of(self.output, &it.shape, &bytes)?;
            }
            (Shape::Enum { symbols, .. }, Value::String(text)) => {
                let unknown =
                    || Problem::new(format_args!("expected one of {}", symbols.join(", ")));
                let index = symbols.iter().position(|symbol| symbol == text).ok_or_else(unknown)?;
                write_long(self.output, index as i64);
            }
            (Shape::Array(item), Value::Array(items)) => {
                self.block(items.iter().enumerate(), |this, (index, value)| {
                    let written = this.value(*item, value, depth + 1);
                    written.map_err(|problem| problem.within(format_args!("[{index}]")))
                })?;
            }
            (Shape::Map(item), Value::Object(entries)) => {
                self.block(entries.iter(), |this, (key, value)| {
                    write_bytes(this.output, key.as_bytes());
                    this.value(*item, value, depth + 1).map_err(|problem| problem.within(key))
                })?;
            }
            (Shape::Union(branches), _) => self.union(branches, None, value, depth + 1)?,
            (Shape::Record(fields), Value::Object(given)) => {
                self.record(fields, given, depth + 1)?
            }
            _ => return Err(wrong()),
        }
        Ok(())
    }

    fn block<T>(
        &mut self,
        mut items: impl ExactSizeIterator<Item = T>,
        write: impl Fn(&mut Self, T) -> Walked,
    ) -> Walked {
        if items.len() > 0 {
            write_long(self.output, items.len() as i64);
        }
        items.try_for_each(|item| write(self, item))?;
        write_long(self.output, 0);
        Ok(())
    }

    /// A member that the schema lacks is an error, since it is most likely data under the wrong name.
    fn record(&mut self, fields: &[Field], given: &Map<String, Value>, depth: usize) -> Walked {
        if fields.iter().filter(|field| given.contains_key(&field.name)).count() < given.len()
            && let Some(name) = given.keys().find(|name| fields.iter().all(|it| it.name != **name))
        {
            return Err(Problem::new("the schema has no such field").within(name));
        }
        let was_in_default = self.is_in_default;
        for field in fields {
            let value = given.get(&field.name);
            self.is_in_default |= value.is_none();
            let value = value.or(field.default.as_ref());
            let value = value.ok_or_else(|| Problem::new("it is missing, and has no default"));
            let written = value.and_then(|value| self.value(field.id, value, depth));
            self.is_in_default = was_in_default;
            written.map_err(|problem| problem.within(&field.name))?;
        }
        Ok(())
    }

    /// The readings of the value are tried in turn, beginning with the one that `to_json` would mean.
    fn union(
        &mut self,
        branches: &[TypeId],
        only: Option<TypeId>,
        value: &Value,
        depth: usize,
    ) -> Walked {
        let types = self.types;
        let only_member =
            value.as_object().filter(|it| it.len() == 1).and_then(|it| it.iter().next());
        let named = only_member.and_then(|(name, inner)| {
            Some((branches.iter().position(|&id| types[id].name() == name)?, inner))
        });
        let is_optional = types.only_value_of(branches).is_some();
        let shape = |index: usize| &types[branches[index]].shape;
        let fitting = |rounds: bool| {
            (0..branches.len()).filter(move |&index| {
                matches!(shape(index), Shape::Null) == value.is_null()
                    && is_rounded(shape(index), value) == rounds
            })
        };
        let plain = fitting(false).chain(fitting(true)).map(|index| (index, value));
        let (first, last) = if is_optional { (None, named) } else { (named, None) };

        let (start, mut reason) = (self.output.len(), None);
        let is_allowed = |&(index, value): &(usize, &Value)| {
            only.is_none_or(|id| id == branches[index]) || value.is_null()
        };
        for (index, value) in first.into_iter().chain(plain).chain(last).filter(is_allowed) {
            write_long(self.output, index as i64);
            match self.value(branches[index], value, depth) {
                Err(problem) if !problem.is_limit() => reason = reason.or(Some(problem)),
                outcome => return outcome,
            }
            self.output.truncate(start);
        }
        Err(reason.filter(|_| is_optional || named.is_some() || only.is_some()).unwrap_or_else(
            || {
                let names = Vec::from_iter(branches.iter().map(|&id| types[id].name())).join(", ");
                Problem::new(format_args!("{} fits none of {names}", kind_of(value)))
            },
        ))
    }

    /// `None` for the wrong kind of value.
    fn bytes_of(&self, it: &Type, value: &Value) -> Option<Walked<Vec<u8>>> {
        Some(match (logical::has_text(it) && !self.is_in_default, value) {
            (true, Value::String(text)) => logical::from_text(it, text),
            (true, Value::Number(number)) => {
                exact_text(number).and_then(|text| logical::from_text(it, &text))
            }
            (_, Value::String(text)) => (text.chars().map(u8::try_from).collect::<Result<_, _>>())
                .map_err(|_| Problem::new("bytes are written as the characters U+0000 to U+00FF")),
            _ => return None,
        })
    }
}

/// Data frames write a whole number as `7.0`. A larger one than this may have been rounded.
fn integer(number: &Number) -> Option<i64> {
    let is_exact =
        |float: &f64| float.fract() == 0.0 && float.abs() < 10_f64.powi(EXACT_DIGITS as i32);
    number.as_i64().or_else(|| number.as_f64().filter(is_exact).map(|float| float as i64))
}

fn exact_text(number: &Number) -> Walked<String> {
    let text = number.to_string();
    if number.is_f64()
        && text.parse().is_ok_and(|it: BigDecimal| it.normalized().digits() > EXACT_DIGITS)
    {
        return Err(Problem::new("a decimal of so many digits must be a string, to stay exact"));
    }
    Ok(text)
}

/// Whether a number would lose digits in a float or a double.
fn is_rounded(shape: &Shape, value: &Value) -> bool {
    let Some(number) = value.as_f64() else { return false };
    let in_double = value.as_i64().is_some_and(|exact| number as i128 != exact.into());
    match shape {
        Shape::Double => in_double,
        Shape::Float => in_double || !logical::float_keeps(number),
        _ => false,
    }
}

fn float(value: &Value) -> Option<f64> {
    match value.as_str() {
        Some("NaN") => Some(f64::NAN),
        Some("Infinity") => Some(f64::INFINITY),
        Some("-Infinity") => Some(f64::NEG_INFINITY),
        _ => value.as_f64(),
    }
}

fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    }
}
