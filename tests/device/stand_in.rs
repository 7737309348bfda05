//! A Core ML that runs the graphs through the executor, with any one fault.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use d3pack_mil::{Executor, Package};
use d3pack_runtime::ComputeUnits;
use d3pack_runtime::lab::{Complaint, Element, Framework, Input, Rounding};
use tempfile::TempDir;
use walkdir::WalkDir;

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Zeros,
    NaN,
    /// These bytes of the text weights are read with the other sign.
    WrongLayer(Range<usize>),
    NoCompile,
    /// As `apple.rs` words an exception.
    Throws,
    InBackground,
    /// The process gets this signal in a load.
    Signal(String),
}

/// With the only compute units that have it, if it is not on all.
type Planted = (Fault, Option<ComputeUnits>);

/// Clones share the fault and the log.
#[derive(Clone, Default)]
pub struct StandIn {
    pub os_build: &'static str,
    fault: Arc<Mutex<Option<Planted>>>,
    /// What the names of the graphs that have it start with.
    pub faulty_graphs: &'static str,
    log: Arc<Mutex<Vec<String>>>,
}

pub struct Loaded {
    name: String,
    units: ComputeUnits,
    executor: Executor,
    inputs: HashMap<String, Vec<usize>>,
    _altered: Option<TempDir>,
}

impl StandIn {
    pub fn with(fault: Fault, units: Option<ComputeUnits>) -> Self {
        let stand_in = Self::default();
        stand_in.set(Some((fault, units)));
        stand_in
    }

    pub fn set(&self, fault: Option<Planted>) {
        *self.fault.lock().unwrap() = fault;
    }

    /// What it was asked to do since the last time.
    pub fn take_log(&self) -> String {
        std::mem::take(&mut *self.log.lock().unwrap()).join(", ")
    }

    fn begin(&self, action: &str, graph: &str, units: Option<ComputeUnits>) -> Option<Fault> {
        self.log.lock().unwrap().push(units.map_or(action.into(), |units| format!("{action} {units}")));
        let (fault, only) = self.fault.lock().unwrap().clone()?;
        (graph.starts_with(self.faulty_graphs) && (only.is_none() || only == units)).then_some(fault)
    }
}

fn name(folder: &Path) -> String {
    folder.file_name().unwrap().to_string_lossy().into()
}

fn copy(folder: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    for file in WalkDir::new(folder).into_iter().map(Result::unwrap).filter(|file| file.file_type().is_file())
    {
        let target = copy.path().join(file.path().strip_prefix(folder).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::write(target, fs::read(file.path()).unwrap()).unwrap();
    }
    copy
}

impl Framework for StandIn {
    type Model = Loaded;

    fn os_build(&self) -> String {
        format!("Version 15{}", self.os_build)
    }

    fn installed_bytes(&self) -> u64 {
        64 << 30
    }

    fn compile(&self, package: &Path) -> Result<PathBuf, Complaint> {
        match self.begin("compile", &name(package), None) {
            Some(Fault::NoCompile) => Err("the compiler refuses".into()),
            _ => {
                // Only the weights come out of the real compiler unchanged. This is a protobuf field that nobody reads.
                let compiled = copy(package).keep();
                let program = compiled.join(d3pack_mil::manifest::MODEL_FILE);
                fs::write(&program, [fs::read(&program).unwrap(), vec![0xF8, 0x7F, 0]].concat()).unwrap();
                Ok(compiled)
            }
        }
    }

    fn load(&self, compiled: &Path, units: ComputeUnits) -> Result<Loaded, Complaint> {
        let name = name(compiled);
        let altered = match self.begin("load", &name, Some(units)) {
            Some(Fault::Signal(signal)) => {
                Command::new("sh")
                    .arg("-c")
                    .arg(format!("kill -s {signal} {}", std::process::id()))
                    .status()
                    .unwrap();
                // Where the signal is handled or ignored, a program exits in order.
                std::thread::sleep(Duration::from_millis(200));
                std::process::exit(130)
            }
            Some(Fault::WrongLayer(bytes)) => {
                let altered = copy(compiled);
                let path = altered.path().join("Data/com.apple.CoreML/weights/weight.bin");
                let mut weights = fs::read(&path).unwrap();
                weights[bytes].iter_mut().for_each(|byte| *byte = byte.wrapping_neg());
                fs::write(path, weights).unwrap();
                Some(altered)
            }
            _ => None,
        };
        let folder = altered.as_ref().map_or(compiled, TempDir::path);
        let package = Package::open(folder).unwrap();
        let graph = package.main().unwrap();
        let inputs = graph.inputs.iter().map(|&id| &graph.vars[id]);
        let inputs = inputs.map(|var| (var.name.clone(), var.kind.clone().unwrap().shape)).collect();
        Ok(Loaded { name, units, executor: Executor::open(folder).unwrap(), inputs, _altered: altered })
    }

    fn declared(&self, model: &Loaded, input: &str) -> Option<(Element, Vec<usize>)> {
        Some((Element::F32, model.inputs.get(input)?.clone()))
    }

    fn predict(&self, model: &Loaded, inputs: &[Input], output: &str) -> Result<Vec<f32>, Complaint> {
        let fault = self.begin("run", &model.name, Some(model.units));
        let inputs = inputs.iter().map(|Input { feed, .. }| d3pack_mil::Input {
            name: feed.name,
            shape: &feed.shape,
            values: feed.values.clone(),
        });
        let values = model.executor.run(inputs.collect(), output, Rounding::Half, None).unwrap();
        match fault {
            Some(Fault::Zeros) => Ok(vec![0.0; values.len()]),
            Some(Fault::NaN) => Ok(vec![f32::NAN; values.len()]),
            Some(Fault::Throws) => Err("it threw NSGenericException".into()),
            Some(Fault::InBackground) => Err("no GPU work from the background, says /private/app".into()),
            _ => Ok(values),
        }
    }
}
