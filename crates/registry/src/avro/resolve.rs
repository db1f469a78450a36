//! Carrying out a [`Plan`]: from the writer's bytes to those that the reader's schema would give.

use milena::Result;

use super::binary::{Cursor, check_growth, write_bytes, write_long};
use super::plan::{FieldStep, Plan, Step};
use super::types::Types;
use crate::problem::{Problem, Walked};

pub(super) fn resolve(plan: &Plan, written: &Types, bytes: &[u8]) -> Result<Vec<u8>> {
    let output = Vec::with_capacity(bytes.len() + 32);
    let mut resolver = Resolver { steps: &plan.0, written, input: Cursor::new(bytes), output };
    resolver.run(&plan.0[0], 0)?;
    resolver.input.finish()?;
    Ok(resolver.output)
}

struct Resolver<'a> {
    steps: &'a [Step],
    written: &'a Types,
    input: Cursor<'a>,
    output: Vec<u8>,
}

impl Resolver<'_> {
    fn run(&mut self, step: &Step, depth: usize) -> Walked {
        let Self { steps, written, input, output } = self;
        let steps = *steps;
        if !matches!(step, Step::Copy(_)) {
            input.budget.visit(depth)?;
        }
        match step {
            Step::Copy(id) => output.extend_from_slice(input.value(written, *id, depth)?),
            Step::IntegerToFloat => output.extend((input.long()? as f32).to_le_bytes()),
            Step::IntegerToDouble => output.extend((input.long()? as f64).to_le_bytes()),
            Step::FloatToDouble => {
                output.extend(f64::from(f32::from_le_bytes(input.array()?)).to_le_bytes());
            }
            Step::Enum(indexes) => {
                let index = input.choose(indexes)?.as_ref().map_err(|symbol| {
                    Problem::new(format_args!("the reader's enum has no {symbol}, and no default"))
                })?;
                write_long(output, *index as i64);
            }
            Step::Array(item) => self.blocks(&steps[*item], false, depth + 1)?,
            Step::Map(item) => self.blocks(&steps[*item], true, depth + 1)?,
            Step::FromUnion(branches) => {
                let branch = input.choose(branches)?;
                self.run(branch, depth)?;
            }
            Step::IntoUnion(index, value) => {
                write_long(output, *index as i64);
                self.run(&steps[*value], depth + 1)?;
            }
            Step::Record { fields, is_in_order: true } => {
                fields.iter().try_for_each(|field| self.field(field, depth + 1))?;
            }
            Step::Record { fields, is_in_order: false } => self.reordered(fields, depth + 1)?,
            Step::Mismatch(problem) => return Err(problem.clone()),
        }
        Ok(())
    }

    fn blocks(&mut self, item: &Step, has_keys: bool, depth: usize) -> Walked {
        while let count @ 1.. = self.input.block()? {
            write_long(&mut self.output, count as i64);
            for _ in 0..count {
                if has_keys {
                    write_bytes(&mut self.output, self.input.bytes()?);
                }
                self.run(item, depth)?;
            }
        }
        write_long(&mut self.output, 0);
        Ok(())
    }

    fn field(&mut self, field: &FieldStep, depth: usize) -> Walked {
        match field {
            FieldStep::Read { name, step, .. } => {
                self.run(&self.steps[*step], depth).map_err(|problem| problem.within(name))
            }
            FieldStep::Skip(id) => self.input.value(self.written, *id, depth).map(drop),
            FieldStep::Default { bytes, .. } => {
                self.output.extend_from_slice(bytes);
                check_growth(&self.output)
            }
        }
    }

    /// Writes the fields as they come, and then moves them to their places.
    fn reordered(&mut self, fields: &[FieldStep], depth: usize) -> Walked {
        let (start, mut pieces) = (self.output.len(), Vec::with_capacity(fields.len()));
        for field in fields {
            let from = self.output.len();
            self.field(field, depth)?;
            pieces.extend(field.place().map(|place| (place, from..self.output.len())));
        }
        pieces.sort_unstable_by_key(|(place, _)| *place);
        let end = self.output.len();
        pieces.into_iter().for_each(|(_, piece)| self.output.extend_from_within(piece));
        self.output.drain(start..end);
        Ok(())
    }
}
