//! How data of a writer's schema becomes data of a reader's, by the rules of Avro's specification.

use std::collections::BTreeMap;
use std::mem::discriminant;

use milena::{Error, Result};

use super::from_json;
use super::types::{Field, Logical, Shape, Type, TypeId, Types};
use crate::problem::Problem;

/// Two schemas could pair each type of one with each of the other.
const MAX_STEPS: usize = 1 << 18;

pub(super) type StepId = usize;

/// The first step is the root's.
pub(super) struct Plan(pub(super) Vec<Step>);

pub(super) enum Step {
    /// The bytes of this type of the writer stay as they are.
    Copy(TypeId),
    IntegerToFloat,
    IntegerToDouble,
    FloatToDouble,
    /// The reader's index for each of the writer's symbols, or else the symbol.
    Enum(Vec<Result<usize, String>>),
    Array(StepId),
    Map(StepId),
    /// A step for each branch of the writer's union.
    FromUnion(Vec<Step>),
    /// The value goes into this branch of the reader's union.
    IntoUnion(usize, StepId),
    /// The writer's fields in its order, and then the reader's defaults.
    Record {
        fields: Vec<FieldStep>,
        is_in_order: bool,
    },
    /// As the specification asks, a mismatch fails only the records that reach it.
    Mismatch(Problem),
}

/// `place` is the field's index in the reader's record.
pub(super) enum FieldStep {
    Read { name: String, place: usize, step: StepId },
    Skip(TypeId),
    Default { place: usize, bytes: Vec<u8> },
}

impl FieldStep {
    pub(super) fn place(&self) -> Option<usize> {
        match self {
            Self::Read { place, .. } | Self::Default { place, .. } => Some(*place),
            Self::Skip(_) => None,
        }
    }
}

impl Plan {
    /// `None` if the plan would change no byte.
    pub(super) fn new(written: &Types, own: &Types) -> Result<Option<Self>> {
        let mut planner =
            Planner { written, own, ids: BTreeMap::new(), pairs: Vec::new(), changes_bytes: false };
        planner.step_for(written.root(), own.root());
        // Types can refer to each other in chains of any length, so this is a loop and no recursion.
        let mut steps = Vec::new();
        while let Some(&(from, to)) = planner.pairs.get(steps.len()) {
            if steps.len() > MAX_STEPS {
                return Err(Error::schema("it is too large to resolve to the codec's schema"));
            }
            steps.push(planner.plan(from, to));
        }
        Ok(planner.changes_bytes.then_some(Self(steps)))
    }
}

struct Planner<'a> {
    written: &'a Types,
    own: &'a Types,
    ids: BTreeMap<(TypeId, TypeId), StepId>,
    /// The writer's and the reader's type for each step.
    pairs: Vec<(TypeId, TypeId)>,
    changes_bytes: bool,
}

impl Planner<'_> {
    fn step_for(&mut self, from: TypeId, to: TypeId) -> StepId {
        *self.ids.entry((from, to)).or_insert_with(|| {
            self.pairs.push((from, to));
            self.pairs.len() - 1
        })
    }

    fn plan(&mut self, from: TypeId, to: TypeId) -> Step {
        let (written, own) = (&self.written[from], &self.own[to]);
        let step = match (&written.shape, &own.shape) {
            (Shape::Union(branches), own_shape) => {
                let steps = Vec::from_iter(branches.iter().map(|&branch| match own_shape {
                    Shape::Union(own_branches) => self.put_in_union(branch, own_branches),
                    _ => self.plan(branch, to),
                }));
                let is_kept = |(index, step): (usize, &Step)| matches!(step, Step::IntoUnion(it, _) if *it == index);
                self.changes_bytes |= !steps.iter().enumerate().all(is_kept);
                return Step::FromUnion(steps);
            }
            (_, Shape::Union(branches)) => self.put_in_union(from, branches),
            _ if !can_read(written, own) => mismatch(written, own),
            (Shape::Int | Shape::Long, Shape::Float) => Step::IntegerToFloat,
            (Shape::Int | Shape::Long, Shape::Double) => Step::IntegerToDouble,
            (Shape::Float, Shape::Double) => Step::FloatToDouble,
            (Shape::Array(from), Shape::Array(to)) => {
                return Step::Array(self.step_for(*from, *to));
            }
            (Shape::Map(from), Shape::Map(to)) => return Step::Map(self.step_for(*from, *to)),
            (Shape::Enum { symbols: from, .. }, Shape::Enum { symbols: to, default })
                if !to.starts_with(from) =>
            {
                let indexes = BTreeMap::from_iter(to.iter().zip(0..));
                let index_of = |symbol: &String| {
                    let found =
                        indexes.get(symbol).or(default.as_ref().and_then(|it| indexes.get(it)));
                    found.copied().ok_or_else(|| symbol.clone())
                };
                Step::Enum(from.iter().map(index_of).collect())
            }
            (Shape::Record(from), Shape::Record(to)) => return self.record(from, to),
            _ => return Step::Copy(from),
        };
        self.changes_bytes = true;
        step
    }

    /// Of several branches that can read the type, one of the same name comes first, and then one that
    /// needs no promotion.
    fn put_in_union(&mut self, from: TypeId, branches: &[TypeId]) -> Step {
        let written = &self.written[from];
        let distance = |own: &Type| {
            (own.name() != written.name(), discriminant(&own.shape) != discriminant(&written.shape))
        };
        let fitting =
            branches.iter().enumerate().filter(|(_, id)| can_read(written, &self.own[**id]));
        match fitting.min_by_key(|(_, id)| distance(&self.own[**id])) {
            Some((index, &branch)) => Step::IntoUnion(index, self.step_for(from, branch)),
            None => Step::Mismatch(Problem::new(format_args!(
                "the writer has {}, which no branch of the reader's union takes",
                written.describe()
            ))),
        }
    }

    fn record(&mut self, written: &[Field], own: &[Field]) -> Step {
        let indexes = BTreeMap::from_iter(written.iter().map(|field| &field.name).zip(0_usize..));
        let mut places = vec![None; written.len()];
        let mut lacking = Vec::new();
        // An alias must not take a field from the one that has its very name.
        for (place, field) in own.iter().enumerate() {
            match indexes.get(&field.name) {
                Some(&index) => places[index] = Some(place),
                None => lacking.push((place, field)),
            }
        }
        let mut defaults = Vec::new();
        for (place, field) in lacking {
            let mut by_alias = field.aliases.iter().filter_map(|alias| indexes.get(alias));
            if let Some(&index) = by_alias.find(|&&index| places[index].is_none()) {
                places[index] = Some(place);
                continue;
            }
            self.changes_bytes = true;
            match from_json::default(self.own, field) {
                Ok(bytes) => defaults.push(FieldStep::Default { place, bytes }),
                Err(problem) => return Step::Mismatch(problem),
            }
        }

        let mut fields =
            Vec::from_iter(written.iter().zip(places).map(|(field, place)| match place {
                Some(place) => {
                    let step = self.step_for(field.id, own[place].id);
                    FieldStep::Read { name: own[place].name.clone(), place, step }
                }
                None => FieldStep::Skip(field.id),
            }));
        fields.append(&mut defaults);
        let is_in_order = fields.iter().filter_map(FieldStep::place).is_sorted();
        self.changes_bytes |= !is_in_order || fields.len() != own.len();
        Step::Record { fields, is_in_order }
    }
}

/// Whether the two may be paired. What is inside them may still differ.
fn can_read(written: &Type, own: &Type) -> bool {
    let have_one_shape = match (&written.shape, &own.shape) {
        (Shape::Int, Shape::Long | Shape::Float | Shape::Double)
        | (Shape::Long, Shape::Float | Shape::Double)
        | (Shape::Float, Shape::Double)
        | (Shape::String, Shape::Bytes)
        | (Shape::Bytes, Shape::String) => true,
        (Shape::Fixed(from), Shape::Fixed(to)) => from == to,
        (from, to) => discriminant(from) == discriminant(to),
    };
    // Java would read milliseconds as microseconds, or cents as whole units, and say nothing.
    let have_one_meaning = match written.logical.zip(own.logical) {
        Some((Logical::Decimal { scale: from, .. }, Logical::Decimal { scale: to, .. })) => {
            from == to
        }
        Some((from, to)) => from == to,
        None => true,
    };
    have_one_shape && have_one_meaning && own.answers_to(written)
}

fn mismatch(written: &Type, own: &Type) -> Step {
    let (written, own) = (written.describe(), own.describe());
    Step::Mismatch(Problem::new(format_args!("the writer has {written}, and the reader {own}")))
}
