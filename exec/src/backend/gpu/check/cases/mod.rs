//! Single operations on random tensors, in sizes that fill no tile evenly.

mod backward;
mod mixers;

use ggufkit_gguf::internal::{Activation, Gating, HyperConnections, NormKind, Router, Temperature};
use ggufkit_gguf::{MemoryModel, TensorInfo, TensorSource, TensorType};
use ggufkit_quant::{Codec, Isa};

use crate::program::op::*;
use crate::program::tensors::{Constant, Matrix, Origin};
use crate::program::{Purpose, ValueKind, Values};

/// What rounding can explain, relative to the largest value: with inputs in f32, f16 and bytes.
const SINGLE: f64 = 2e-5;
const HALF: f64 = 2e-3;
const BYTE: f64 = 1.5e-2;

pub(in crate::backend::gpu) struct Case {
    pub name: String,
    pub op: Op,
    /// The tokens of each batch of one sequence.
    pub batches: Vec<usize>,
    pub purpose: Purpose,
    /// Multiplies the inputs.
    pub magnitude: f32,
    pub max_buffer: Option<u64>,
    /// Whether launches are cut into as many slices and submissions as they can be.
    pub is_sliced: bool,
    pub tolerance: f64,
}

/// The cases, and the tensors that they name.
pub(in crate::backend::gpu) struct Cases {
    pub source: MemoryModel,
    pub all: Vec<Case>,
    random: fastrand::Rng,
}

const ADD: Finish = Finish { factor: 0.7, adds: true };

fn project(outputs: impl IntoIterator<Item = Matrix>) -> Project {
    routed(outputs, None)
}

/// `choice` is how many experts a token uses, and how many of those share an input.
fn routed(matrices: impl IntoIterator<Item = Matrix>, choice: Option<(usize, usize)>) -> Project {
    let mut values = Values::default();
    let routing = choice.map(|(used, sharing)| Routing::along(values.intermediate("routes", 2 * used), sharing));
    let output = |matrix: Matrix| (matrix, values.intermediate("output", matrix.rows * Routing::results(routing)));
    let outputs: Vec<_> = matrices.into_iter().map(output).collect();
    let input = values.intermediate("input", outputs[0].0.columns * Routing::inputs(routing));
    Project::plain(input, outputs, routing)
}

impl Cases {
    fn empty() -> Self {
        Self { source: MemoryModel::default(), all: Vec::new(), random: fastrand::Rng::with_seed(7) }
    }

    pub fn new() -> Self {
        let mut cases = Self::empty();
        cases.products();
        cases.attention();
        cases.cache_rounding();
        cases.elements();
        cases.experts();
        cases.layouts();
        cases.pooling();
        cases.delta_rule();
        cases.state_space();
        cases.backward();
        cases.by_sequence();
        cases
    }

    /// The few that use cooperative matrices in every way that a model does: each shape of tile, and attention.
    pub fn of_batches() -> Self {
        let mut cases = Self::empty();
        let matrix = cases.matrix(TensorType::F16, 136, 139, 1);
        for tokens in [19, 45, 135] {
            cases.add(format!("tiles for {tokens} tokens"), Op::Project(project([matrix])), &[tokens], HALF);
        }
        let shape = Heads { heads: 2, kv_heads: 1, size: 32, cells: 3 * Heads::BLOCK };
        let op = Attend { scale: 0.25, ..Attend::plain(shape, false, &mut Values::default()) };
        cases.add("attention", Op::Attend(op), &[135], 3.0 * HALF).magnitude = 4.0;
        cases
    }

    fn add(&mut self, name: impl Into<String>, op: Op, batches: &[usize], tolerance: f64) -> &mut Case {
        self.all.push(Case {
            name: name.into(),
            op,
            batches: batches.into(),
            purpose: Purpose::Forward,
            magnitude: 1.0,
            max_buffer: None,
            is_sliced: false,
            tolerance,
        });
        self.all.last_mut().expect("one was just added")
    }

    fn tensor(&mut self, ty: TensorType, shape: &[usize], centre: f32, spread: f32) -> usize {
        let index = self.source.tensors().len();
        let shape = Vec::from_iter(shape.iter().map(|&len| len as u64));
        let info = TensorInfo::new(index.to_string(), &shape, ty).expect("shapes are whole blocks");
        // Sizes vary within a block, so that its scales differ.
        let value =
            |index: u64| centre + spread * (self.random.f32() - self.random.f32()) / (1 + index / 16 % 7) as f32;
        let values = Vec::from_iter((0..info.elements()).map(value));
        let mut bytes = vec![0; info.byte_len() as usize];
        let codec = Codec::of(ty).expect("the type has a codec");
        if codec.encode(Isa::best(), &values, None, &mut bytes).is_err() {
            // Any bytes are valid in the one type that cannot be written.
            self.random.fill(&mut bytes);
        }
        self.source.push(info, bytes).expect("the length is the tensor's");
        index
    }

    fn constant(&mut self, len: usize, centre: f32) -> Constant {
        Constant { origin: Origin::Tensor(self.tensor(TensorType::F32, &[len], centre, 1.0)), len }
    }

    fn norm(&mut self, len: usize) -> Normalisation {
        Normalisation { kind: NormKind::Rms, epsilon: 1e-5, weight: self.constant(len, 1.0), bias: None }
    }

    fn matrix(&mut self, ty: TensorType, columns: usize, rows: usize, experts: usize) -> Matrix {
        self.matrix_within(1.0, ty, [columns, rows, experts])
    }

    fn matrix_within(&mut self, spread: f32, ty: TensorType, [columns, rows, experts]: [usize; 3]) -> Matrix {
        let tensor = self.tensor(ty, &[columns, rows, experts], 0.0, spread);
        Matrix::whole(tensor, ty, [columns, rows, experts])
    }

    /// The later rows of a fused matrix that has a scale and a bias.
    fn adjusted(&mut self, ty: TensorType, columns: usize, rows: usize, experts: usize) -> Matrix {
        let scale = Some(self.constant(experts, 1.0));
        let bias = Some(self.constant((rows + 3) * experts, 0.0));
        Matrix { first: 3, rows, scale, bias, ..self.matrix(ty, columns, rows + 3, experts) }
    }

    /// Adds `op` for the vector kernel and for tiles.
    fn product(&mut self, name: &str, op: Project) -> &mut [Case] {
        let is_float = op.outputs.iter().all(|(matrix, _)| matrix.ty.block_len() == 1);
        self.add(format!("vector {name}"), Op::Project(op.clone()), &[1, 3], if is_float { SINGLE } else { BYTE });
        self.add(format!("tiles {name}"), Op::Project(op), &[135], HALF);
        let count = self.all.len();
        &mut self.all[count - 2..]
    }

    fn products(&mut self) {
        use TensorType::{BF16, F16, F32, IQ3_S, IQ4_NL, MXFP4, Q4_K, Q6_K, Q8_0};
        for ty in Codec::all().iter().map(Codec::ty) {
            let columns = if ty.block_len() == 1 { 301 } else { (2 * 256 + 1usize).next_multiple_of(ty.block_len()) };
            let matrix = self.matrix(ty, columns, if ty == F32 { 517 } else { 139 }, 1);
            self.product(&ty.to_string(), project([matrix]));
        }
        let fused = [(Q4_K, 150), (Q6_K, 37), (F32, 5), (BF16, 21)].map(|(ty, rows)| self.adjusted(ty, 256, rows, 1));
        let norm = Some(self.norm(256));
        self.product("normed, four matrices", Project { norm, ..project(fused) })[1].is_sliced = true;
        let gated = [self.matrix(IQ3_S, 256, 75, 1), self.matrix(IQ4_NL, 256, 75, 1)];
        self.product("gated", Project { norm, activation: Some(Activation::Silu), ..project(gated) });
        let plain = self.adjusted(F16, 172, 70, 1);
        self.product("activated", Project { activation: Some(Activation::Gelu), ..project([plain]) });
        for (ty, columns) in [(Q8_0, 16384 + 96), (F16, 4096 + 72)] {
            let long = self.matrix(ty, columns, 9, 1);
            let norm = Some(self.norm(columns));
            self.add(
                format!("vector {ty}, long rows"),
                Op::Project(Project { norm, ..project([long]) }),
                &[2],
                if ty == F16 { SINGLE } else { BYTE },
            );
        }
        let tall = self.matrix(Q8_0, 32, 32768 + 9, 1);
        self.product("tall", project([tall])).iter_mut().for_each(|case| case.batches[0] = case.batches[0].min(65));
        let large = self.adjusted(Q4_K, 256, 200, 1);
        for case in self.product("sums beyond f16", Project { finish: ADD, ..project([large]) }) {
            case.magnitude = 2e5;
        }
        let split = self.adjusted(Q6_K, 512, 170, 1);
        self.product("split by rows", project([split])).iter_mut().for_each(|case| case.max_buffer = Some(30_000));

        let experts = [self.adjusted(MXFP4, 96, 70, 13), self.adjusted(MXFP4, 96, 70, 13)];
        let activation = Some(Activation::ClampedSwiglu);
        let gated = Project { activation, norm: Some(self.norm(96)), ..routed(experts, Some((3, 3))) };
        // The product of two rounded results has the error of both.
        self.product("experts, gated", gated)[0].tolerance *= 2.0;
        let experts = self.adjusted(Q4_K, 256, 40, 3);
        self.product("experts, by route", routed([experts], Some((2, 1))));
        self.joined_products();
        let tiny = [(1e-9, BF16), (1e-6, F32)].map(|(spread, ty)| self.matrix_within(spread, ty, [72, 517, 1]));
        self.add("tiles, weights below f16", Op::Project(project(tiny)), &[19], HALF);
    }

    /// Experts that join their own results, and a matrix for each head that reads its input in place.
    fn joined_products(&mut self) {
        let mut values = Values::default();
        let routes = values.intermediate("routes", 2 * 3);
        let matrix = Matrix { bias: None, ..self.adjusted(TensorType::Q5_0, 96, 70, 5) };
        let combine = Combine {
            routes,
            expert_outputs: values.intermediate("expert outputs", 3 * 70),
            weighs: true,
            shared_output: Some(values.intermediate("shared output", 70)),
            shared_gate: Some(values.intermediate("shared gate", 1)),
            output: values.intermediate("output", 70),
            finish: ADD,
        };
        let input = values.intermediate("input", 3 * 96);
        let plain = Project::plain(input, vec![(matrix, combine.expert_outputs)], Some(Routing::along(routes, 1)));
        self.product("experts, joined", Project { combine: Some(combine), ..plain });

        let outputs = vec![(matrix, values.intermediate("output", 5 * 70))];
        let in_order = Routing { routes: None, used: 5, sharing: 1 };
        let plain = Project::plain(values.intermediate("heads", 5 * 108), outputs, Some(in_order));
        self.product("for each head", Project { spacing: Some((8, 108)), ..plain });
    }

    fn elements(&mut self) {
        use Activation::*;
        let mut values = Values::default();
        let layer = Normalisation { kind: NormKind::Layer, bias: Some(self.constant(301, 0.0)), ..self.norm(301) };
        let norms = [
            ("layer norm", layer, 301, 301, Finish::STORE, None),
            ("RMS norm, added", self.norm(3301), 3301, 3301, ADD, None),
            ("RMS norm in groups, gated", self.norm(60), 20, 60, Finish::STORE, Some(Silu)),
        ];
        for (name, norm, run, width, finish, gate) in norms {
            let [input, output] = ["input", "output"].map(|name| values.intermediate(name, width));
            self.add(name, Op::Normalise(Normalise { norm, run, input, output, finish, gate }), &[5], SINGLE);
        }
        let [first, second] = ["first", "second"].map(|name| values.intermediate(name, 301));
        for activation in [Silu, Gelu, Sigmoid, ClampedSwiglu, LimitedSilu(5.0), Relu, ReluSquared, Softplus, Identity]
        {
            let op = Activate { activation, values: first, linear: Some(second) };
            self.add(format!("activation {activation:?}"), Op::Activate(op), &[3], SINGLE).magnitude = 12.0;
        }
        self.add("addition", Op::Add(Add { term: first, factor: ADD.factor, sum: second }), &[3], SINGLE);
        self.add("logit cap", Op::SoftCap(SoftCap { logits: first, cap: 3.0 }), &[3], SINGLE).magnitude = 12.0;
        let factors = [
            ("a tensor", Factor::Constant(self.constant(1, 2.0))),
            ("position", Factor::Position(Temperature { scale: 0.3, period: 2, offset: 1 })),
            ("routes", Factor::Routes(values.intermediate("routes", 2 * 7))),
        ];
        for (name, factor) in factors {
            self.add(format!("scaling by {name}"), Op::Scale(Scale { values: first, factor }), &[3, 4], SINGLE);
        }
    }

    fn layouts(&mut self) {
        let mut values = Values::default();
        let from = Span::at(values.intermediate("from", 301), 7).every(50);
        let to = Span::at(values.intermediate("to", 290), 3).every(57);
        for (name, repeats, finish) in [("copying runs", false, ADD), ("repeating floats", true, Finish::STORE)] {
            let op = Transfer { repeats, finish, keeps_rest: true, ..Transfer::new(from, to, 5, 43) };
            self.add(name, Op::Transfer(op), &[3], SINGLE);
        }
        let then = Some((Span::at(values.intermediate("second", 70), 2).every(13), 9));
        let op = Transfer { then, keeps_rest: true, ..Transfer::new(from, to, 5, 43) };
        self.add("joining runs", Op::Transfer(op), &[3], SINGLE);
        let shape = HyperConnections { streams: 4, iterations: 20, epsilon: 1e-6 };
        let weights = values.intermediate("weights", 24);
        let op = Connect { values: weights, shape, scales: self.constant(3, 1.0), biases: self.constant(24, 0.0) };
        self.add("hyper-connections", Op::Connect(op), &[5], SINGLE).magnitude = 3.0;
        let [input, output] = ["input", "output"].map(|name| values.intermediate(name, 4 * 75));
        self.add(
            "mixing streams",
            Op::Mix(Mix { input, output, len: 75, weights, first: 8, finish: ADD }),
            &[3],
            SINGLE,
        );
    }

    fn experts(&mut self) {
        let mut values = Values::default();
        let scores = values.intermediate("scores", 45);
        let routes = values.intermediate("routes", 2 * 5);
        let plain = Route { scores, routes, router: Router::SOFTMAX, bias: None, given: None };
        let grouped = Router { groups: 5, used_groups: 2, scale: 2.5, ..Router::SIGMOID };
        let rooted = Router { gating: Gating::RootOfSoftplus, renormalises: false, ..Router::SOFTMAX };
        let routers = [
            ("routing", plain),
            ("routing in groups", Route { router: grouped, bias: Some(self.constant(45, 0.0)), ..plain }),
            ("routing by a table", Route { router: rooted, given: Some(values.intermediate("given", 5)), ..plain }),
        ];
        for (name, op) in routers {
            self.add(name, Op::Route(op), &[1, 11], 1e-6);
        }

        let routes = values.intermediate("routes", 2 * 3);
        let op = Combine {
            routes,
            expert_outputs: values.intermediate("expert outputs", 3 * 301),
            weighs: true,
            shared_output: Some(values.intermediate("shared output", 301)),
            shared_gate: Some(values.intermediate("shared gate", 1)),
            output: values.intermediate("output", 301),
            finish: ADD,
        };
        self.add("joining experts", Op::Combine(op), &[7], SINGLE);

        let by_expert = Some(Routing::along(routes, 3));
        for (name, experts, routing) in [("imatrix sums", 1, None), ("imatrix sums by expert", 13, by_expert)] {
            let input = values.intermediate("input", 301);
            let sums = values.of_kind(ValueKind::Sums, "sums", experts * 301);
            let op = Squares { input, sums, columns: 301, experts, routing, tensors: Vec::new() };
            self.add(name, Op::Squares(op), &[37], SINGLE);
        }
    }
}
