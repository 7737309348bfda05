//! The calls into Core ML. Each runs in its own autorelease pool, or memory would grow with every one.

use std::cell::OnceCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::slice;

use block2::RcBlock;
use objc2::AnyThread;
use objc2::rc::{Retained, autoreleasepool};
use objc2::runtime::{AnyObject, ProtocolObject};
use objc2_core_ml::{
    MLComputeUnits, MLDictionaryFeatureProvider, MLFeatureProvider, MLFeatureValue, MLModel,
    MLModelConfiguration, MLMultiArray, MLMultiArrayDataType,
};
use objc2_foundation::{NSArray, NSDictionary, NSError, NSNumber, NSProcessInfo, NSString, NSURL};

use super::array::{Complaint, Element, Input, Layout};
use super::framework::Framework;
use crate::ComputeUnits;

const TYPES: [(Element, MLMultiArrayDataType); 4] = [
    (Element::F16, MLMultiArrayDataType::Float16),
    (Element::F32, MLMultiArrayDataType::Float32),
    (Element::F64, MLMultiArrayDataType::Double),
    (Element::I32, MLMultiArrayDataType::Int32),
];

pub(crate) struct Apple;

pub(crate) struct Model(ManuallyDrop<Retained<MLModel>>);

// SAFETY: an `MLModel` may be used from any thread, one at a time, and this type is not `Sync`.
unsafe impl Send for Model {}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        autoreleasepool(|_| unsafe { ManuallyDrop::drop(&mut self.0) });
    }
}

impl Framework for Apple {
    type Model = Model;

    fn os_build(&self) -> String {
        autoreleasepool(|_| NSProcessInfo::processInfo().operatingSystemVersionString().to_string())
    }

    fn installed_bytes(&self) -> u64 {
        autoreleasepool(|_| NSProcessInfo::processInfo().physicalMemory())
    }

    fn compile(&self, package: &Path) -> Result<PathBuf, Complaint> {
        catching(|| {
            let url = url(package)?;
            #[expect(deprecated, reason = "its replacement is asynchronous")]
            // SAFETY: it takes any file URL, and reports failure through its error.
            let compiled = unsafe { MLModel::compileModelAtURL_error(&url) }.map_err(complaint)?;
            compiled.to_file_path().ok_or_else(|| "the compiled model has no path".into())
        })
    }

    fn load(&self, compiled: &Path, units: ComputeUnits) -> Result<Model, Complaint> {
        let units = match units {
            ComputeUnits::CpuAndGpu => MLComputeUnits::CPUAndGPU,
            ComputeUnits::Cpu => MLComputeUnits::CPUOnly,
            ComputeUnits::CpuAndNeuralEngine => MLComputeUnits::CPUAndNeuralEngine,
            ComputeUnits::All => MLComputeUnits::All,
        };
        catching(|| {
            let url = url(compiled)?;
            // SAFETY: the configuration is new and unshared, and a failure to load comes back as an error.
            let model = unsafe {
                let configuration = MLModelConfiguration::new();
                configuration.setComputeUnits(units);
                MLModel::modelWithContentsOfURL_configuration_error(&url, &configuration)
            };
            Ok(Model(ManuallyDrop::new(model.map_err(complaint)?)))
        })
    }

    fn declared(&self, model: &Model, input: &str) -> Option<(Element, Vec<usize>)> {
        // SAFETY: these only read the description of a loaded model.
        autoreleasepool(|_| unsafe {
            let inputs = model.0.modelDescription().inputDescriptionsByName();
            let constraint = inputs.objectForKey(&NSString::from_str(input))?.multiArrayConstraint()?;
            Some((element(constraint.dataType())?, sizes(&constraint.shape())))
        })
    }

    fn predict(&self, model: &Model, inputs: &[Input], output: &str) -> Result<Vec<f32>, Complaint> {
        catching(|| {
            let names: Vec<_> = inputs.iter().map(|input| NSString::from_str(input.feed.name)).collect();
            let values = inputs.iter().map(feature).collect::<Result<Vec<_>, _>>()?;
            let names: Vec<&NSString> = names.iter().map(|name| &**name).collect();
            let values: Vec<&AnyObject> = values.iter().map(|value| value.as_ref()).collect();
            let features = NSDictionary::from_slices(&names, &values);
            // SAFETY: every value is an `MLFeatureValue` that owns its buffer, and no other thread has the model.
            let array = unsafe {
                let provider = MLDictionaryFeatureProvider::alloc();
                let provider = MLDictionaryFeatureProvider::initWithDictionary_error(provider, &features)
                    .map_err(complaint)?;
                let outputs = model
                    .0
                    .predictionFromFeatures_error(ProtocolObject::from_ref(&*provider))
                    .map_err(complaint)?;
                outputs
                    .featureValueForName(&NSString::from_str(output))
                    .and_then(|value| value.multiArrayValue())
            };
            read(array.as_deref().ok_or_else(|| format!("it has no array `{output}` among its outputs"))?)
        })
    }
}

/// Core ML can throw where an error was expected, and an exception that unwinds through Rust aborts the process.
fn catching<T>(call: impl FnOnce() -> Result<T, Complaint>) -> Result<T, Complaint> {
    autoreleasepool(|_| {
        objc2::exception::catch(AssertUnwindSafe(call)).unwrap_or_else(|exception| {
            Err(format!("it threw {}", exception.map_or("nil".into(), |exception| format!("{exception:?}"))))
        })
    })
}

fn feature(input: &Input) -> Result<Retained<MLFeatureValue>, Complaint> {
    let shape: Vec<_> = input.feed.shape.iter().map(|&size| NSNumber::new_usize(size)).collect();
    let shape = NSArray::from_retained_slice(&shape);
    let (_, data_type) =
        TYPES.into_iter().find(|(known, _)| *known == input.element).expect("all are listed");
    // SAFETY: the shape holds integers, and a failure to allocate comes back as an error.
    let array =
        unsafe { MLMultiArray::initWithShape_dataType_error(MLMultiArray::alloc(), &shape, data_type) }
            .map_err(complaint)?;
    let outcome = OnceCell::new();
    let fill = |start: NonNull<c_void>, length: isize, strides: NonNull<NSArray<NSNumber>>| {
        // SAFETY: Core ML lends the handler `length` bytes for itself alone, and their strides. The bytes
        // are zeroed first, since a slice must not cover uninitialised memory.
        let (bytes, strides) = unsafe {
            let start = start.cast::<u8>();
            start.write_bytes(0, length as usize);
            (slice::from_raw_parts_mut(start.as_ptr(), length as usize), strides.as_ref())
        };
        outcome.get_or_init(|| input.write(&sizes(strides), bytes));
    };
    // SAFETY: the handler runs before this returns, and keeps no pointer.
    unsafe { array.getMutableBytesWithHandler(&RcBlock::new(fill)) };
    outcome.into_inner().ok_or("an input's memory cannot be written")??;
    // SAFETY: the value retains the array.
    Ok(unsafe { MLFeatureValue::featureValueWithMultiArray(&array) })
}

fn read(array: &MLMultiArray) -> Result<Vec<f32>, Complaint> {
    let outcome = OnceCell::new();
    let copy = |start: NonNull<c_void>, length: isize| {
        // SAFETY: Core ML lends the handler `length` bytes. The rest only reads the array's description.
        let (bytes, data_type, shape, strides) = unsafe {
            let bytes = slice::from_raw_parts(start.cast::<u8>().as_ptr(), length as usize);
            (bytes, array.dataType(), sizes(&array.shape()), sizes(&array.strides()))
        };
        outcome.get_or_init(|| {
            let element = element(data_type).ok_or("the output has an unknown type")?;
            Layout { element, shape: &shape, strides: &strides }.read(bytes)
        });
    };
    // SAFETY: the handler runs before this returns, and keeps no pointer.
    unsafe { array.getBytesWithHandler(&RcBlock::new(copy)) };
    outcome.into_inner().ok_or("the output's memory cannot be read")?
}

fn element(data_type: MLMultiArrayDataType) -> Option<Element> {
    TYPES.into_iter().find(|(_, known)| *known == data_type).map(|(element, _)| element)
}

fn sizes(numbers: &NSArray<NSNumber>) -> Vec<usize> {
    numbers.to_vec().iter().map(|number| number.as_usize()).collect()
}

fn url(folder: &Path) -> Result<Retained<NSURL>, Complaint> {
    let url = std::path::absolute(folder).ok().and_then(NSURL::from_directory_path);
    url.ok_or_else(|| format!("`{}` has no file URL", folder.display()))
}

fn complaint(error: Retained<NSError>) -> Complaint {
    error.localizedDescription().to_string()
}
