//! From Avro's bytes to JSON that [`from_json`](super::from_json) reads back without loss.
//!
//! It is Avro's own JSON encoding, but for three things that people could hardly read in it: an
//! optional value is not wrapped in its type's name, a decimal is its digits, and a UUID is text.

use milena::Result;
use serde::Serialize;

use super::binary::{Cursor, check_growth};
use super::logical;
use super::types::{Shape, Type, TypeId, Types};
use crate::problem::{Problem, Walked};

pub(super) fn write(types: &Types, bytes: &[u8]) -> Result<Vec<u8>> {
    let output = Vec::with_capacity(bytes.len().saturating_mul(2));
    let mut printer = Printer { types, input: Cursor::new(bytes), output };
    printer.value(types.root(), 0)?;
    printer.input.finish()?;
    Ok(printer.output)
}

struct Printer<'a> {
    types: &'a Types,
    input: Cursor<'a>,
    output: Vec<u8>,
}

impl Printer<'_> {
    fn value(&mut self, id: TypeId, depth: usize) -> Walked {
        let Self { types, input, output } = self;
        let it = &(*types)[id];
        input.budget.visit(depth)?;
        check_growth(output)?;
        match &it.shape {
            Shape::Null => print(output, &()),
            Shape::Boolean => print(output, &input.boolean()?),
            Shape::Int => print(output, &input.int()?),
            Shape::Long => print(output, &input.long()?),
            Shape::Float => print_float(output, f32::from_le_bytes(input.array()?)),
            Shape::Double => print_float(output, f64::from_le_bytes(input.array()?)),
            Shape::String => print(output, input.string()?),
            Shape::Bytes => print_bytes(output, it, input.bytes()?),
            Shape::Fixed(size) => print_bytes(output, it, input.take(*size)?),
            Shape::Enum { symbols, .. } => print(output, input.choose(symbols)?),
            Shape::Array(item) => self.blocks(*item, *b"[]", depth + 1),
            Shape::Map(item) => self.blocks(*item, *b"{}", depth + 1),
            Shape::Union(branches) => {
                let branch = *input.choose(branches)?;
                if matches!(types[branch].shape, Shape::Null)
                    || types.only_value_of(branches).is_some()
                {
                    return self.value(branch, depth + 1);
                }
                let name = (*types)[branch].name();
                self.object([(name, branch)], depth + 1)
            }
            Shape::Record(fields) => {
                self.object(fields.iter().map(|field| (&*field.name, field.id)), depth + 1)
            }
        }
    }

    fn object<'n>(
        &mut self,
        members: impl IntoIterator<Item = (&'n str, TypeId)>,
        depth: usize,
    ) -> Walked {
        self.output.push(b'{');
        for (index, (name, id)) in members.into_iter().enumerate() {
            self.output.extend((index > 0).then_some(b','));
            print(&mut self.output, name)?;
            self.output.push(b':');
            self.value(id, depth).map_err(|problem| problem.within(name))?;
        }
        self.output.push(b'}');
        Ok(())
    }

    fn blocks(&mut self, item: TypeId, [open, close]: [u8; 2], depth: usize) -> Walked {
        self.output.push(open);
        let start = self.output.len();
        while let count @ 1.. = self.input.block()? {
            for _ in 0..count {
                self.output.extend((self.output.len() > start).then_some(b','));
                if open == b'{' {
                    print(&mut self.output, self.input.string()?)?;
                    self.output.push(b':');
                }
                self.value(item, depth)?;
            }
        }
        self.output.push(close);
        Ok(())
    }
}

fn print(output: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) -> Walked {
    serde_json::to_writer(output, value).map_err(Problem::new)
}

/// JSON has no numbers for these, and Java writes them as text.
fn print_float<F: Serialize + Into<f64> + Copy>(output: &mut Vec<u8>, number: F) -> Walked {
    match number.into() {
        f64::INFINITY => print(output, "Infinity"),
        f64::NEG_INFINITY => print(output, "-Infinity"),
        wide if wide.is_nan() => print(output, "NaN"),
        _ => print(output, &number),
    }
}

fn print_bytes(output: &mut Vec<u8>, it: &Type, bytes: &[u8]) -> Walked {
    match logical::has_text(it) {
        true => print(output, &logical::to_text(it, bytes)?),
        false => print(output, &String::from_iter(bytes.iter().copied().map(char::from))),
    }
}
