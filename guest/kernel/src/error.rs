//! Everything that can go wrong in the kernel. The host reads these messages, so none holds data.

use anchorite_machine::StopCause;

use crate::enclave_error::EnclaveError;

/// A failure after which the VM stops. Showing one allocates nothing, since there may be no heap.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Fatal {
    #[error("the firmware would not end its boot services")]
    BootServices,
    #[error("the firmware's memory map is malformed")]
    MalformedMemoryMap,
    #[error("the firmware's memory map overlaps itself or is out of range")]
    UnsoundMemoryMap,
    #[error("the firmware loaded the boot file into memory that other vCPUs use")]
    MisplacedImage,
    #[error("the firmware kept no whole log of what it measured")]
    NoEventLog,
    #[error("the firmware could not read the hints on the boot disk")]
    HintsUnreadable,

    #[error("the VM has too little memory")]
    TooLittleMemory,
    #[error("memory is too fragmented for the page tables")]
    FragmentedMemory,
    #[error("out of memory")]
    OutOfMemory,

    #[error("aborted")]
    Aborted,
    #[error("the thread-local variables do not fit their block")]
    ThreadLocalsTooLarge,
    #[error("the program asked for a service of an operating system")]
    NoOperatingSystem,
    #[error("only a trust domain accepts memory")]
    CannotAcceptMemory,

    #[error("the CPU lacks {0}; give QEMU `-cpu host` or `-cpu max`")]
    CpuLacks(&'static str),
    #[error("the CPU's random generator is broken")]
    BrokenRandomGenerator,
    #[error("the VM's clocks do not run")]
    ClocksStopped,
    #[error("the VM has no known clock: no TSC rate in CPUID 0x15, and no ICH9 or PIIX4 timer")]
    NoClock,
    #[error("the hints are larger than {} KiB", anchorite_machine::LARGEST_HINTS >> 10)]
    HintsTooLarge,
    #[error("a device's registers are out of range")]
    RegistersOutOfRange,
    #[error("a device's registers are misplaced")]
    RegistersMisplaced,
    #[error("the host refused an access to a device")]
    AccessRefused,
    #[error("the host would not share memory with the guest")]
    SharingRefused,
    #[error("this is an SEV guest without SNP; give QEMU `sev-snp-guest`")]
    SevWithoutSnp,
    #[error("the host would not register the GHCB")]
    GhcbRefused,
    #[error("a page that was to be shared was not validated")]
    PageNotValidated,
    #[error("the host or the secure processor keeps refusing a report")]
    ReportsRefused,
    #[error("the host altered the secure processor's reply")]
    ForgedResponse,
    #[error("the TDX module gave no usable address width")]
    TdxAddressWidth,
    #[error("the host could raise #VE on private memory; set `sept-ve-disable=on`")]
    SeptVeEnabled,
    #[error("a trust domain must have one vCPU, unless it boots from a disk")]
    SeveralVcpus,
    #[error("the TDX module would not accept a page of RAM")]
    PageNotAccepted,
    #[error("the VM has no virtio network card and no gVNIC")]
    NoNic,
    #[error("the network card's PCI configuration is malformed")]
    NicConfiguration,
    #[error("the network card lacks virtio 1; set `disable-legacy=on`")]
    NicLacksVirtio1,
    #[error("the network card lacks MSI-X")]
    NicLacksMsix,
    #[error("the network card refused its set-up")]
    NicRefusedSetUp,
    #[error("the network card has a multicast address")]
    NicMulticastAddress,
    #[error("the network card returned a buffer that it was not given")]
    NicUnknownBuffer,
    #[error("the network card gave a frame an impossible length")]
    NicFrameLength,
    #[error("the gVNIC did not finish its reset")]
    GvnicNoReset,
    #[error("the gVNIC keeps resetting itself during its set-up")]
    GvnicKeepsResetting,
    #[error("the gVNIC did not answer admin command {opcode}")]
    GvnicNoAnswer { opcode: u32 },
    #[error("the gVNIC refused admin command {opcode} with status {status:#x}")]
    GvnicRefused { opcode: u32, status: u32 },
    #[error("the gVNIC describes itself with an unusable {0}")]
    GvnicDescription(&'static str),
    #[error("the gVNIC offers neither DQO-RDA nor GQI-QPL, the queue formats that the guest has")]
    GvnicFormat,
    #[error("the gVNIC named a {0} that it does not have")]
    GvnicIndex(&'static str),
    #[error(transparent)]
    Enclave(#[from] EnclaveError),
}

/// Why one request for evidence failed. The next one may succeed.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum EvidenceError {
    #[error("the secure processor made no report")]
    NoSnpReport,
    #[error("the TDX module made no report")]
    NoTdReport,
    #[error("the host refused to get a quote; it needs GetQuote in KVM and QEMU")]
    QuoteRefused,
    #[error("the host gave a quote for other data")]
    QuoteForOtherData,
    #[error("the host gave a quote an impossible length")]
    QuoteLength,
    #[error("QEMU cannot reach Intel's quote generation service")]
    QuotingUnreachable,
    #[error("the host's quote generation service failed")]
    QuotingFailed,
    #[error("the Nitro Secure Module refused to make a document")]
    NsmRefused,
    #[error("the Nitro Secure Module's reply is not a document")]
    NsmReply,
    #[error("the Nitro Secure Module returned a buffer that it was not given")]
    NsmUnknownBuffer,
    #[error("the host gave no evidence in 30 s")]
    TimedOut,
}

impl Fatal {
    /// What the launcher is told is at fault.
    pub(crate) fn cause(self) -> StopCause {
        match self {
            Self::BootServices
            | Self::MalformedMemoryMap
            | Self::UnsoundMemoryMap
            | Self::MisplacedImage
            | Self::NoEventLog
            | Self::HintsUnreadable => StopCause::Firmware,
            Self::TooLittleMemory | Self::FragmentedMemory | Self::OutOfMemory => StopCause::Memory,
            Self::Aborted
            | Self::ThreadLocalsTooLarge
            | Self::NoOperatingSystem
            | Self::CannotAcceptMemory => StopCause::Crash,
            Self::CpuLacks(_)
            | Self::Enclave(_)
            | Self::BrokenRandomGenerator
            | Self::ClocksStopped
            | Self::NoClock
            | Self::HintsTooLarge
            | Self::RegistersOutOfRange
            | Self::RegistersMisplaced
            | Self::AccessRefused
            | Self::SharingRefused
            | Self::SevWithoutSnp
            | Self::GhcbRefused
            | Self::PageNotValidated
            | Self::ReportsRefused
            | Self::ForgedResponse
            | Self::TdxAddressWidth
            | Self::SeptVeEnabled
            | Self::SeveralVcpus
            | Self::PageNotAccepted
            | Self::NoNic
            | Self::NicConfiguration
            | Self::NicLacksVirtio1
            | Self::NicLacksMsix
            | Self::NicRefusedSetUp
            | Self::NicMulticastAddress
            | Self::NicUnknownBuffer
            | Self::GvnicNoReset
            | Self::GvnicKeepsResetting
            | Self::GvnicNoAnswer { .. }
            | Self::GvnicRefused { .. }
            | Self::GvnicDescription(_)
            | Self::GvnicFormat
            | Self::GvnicIndex(_)
            | Self::NicFrameLength => StopCause::Platform,
        }
    }
}
