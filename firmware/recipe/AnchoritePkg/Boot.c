/** @file
  The whole boot policy: start the measured kernel, or switch the machine off.

  This driver stands in for the UEFI boot manager. There are no boot options, consoles,
  file systems, named blobs or recovery paths, and it holds the only call of StartImage
  on bytes that the host supplied.
**/

#include <PiDxe.h>

#include <Guid/EventGroup.h>
#include <Guid/QemuKernelLoaderFsMedia.h>
#include <Library/BaseCryptLib.h>
#include <Library/BaseLib.h>
#include <Library/BaseMemoryLib.h>
#include <Library/MemoryAllocationLib.h>
#include <Library/PcdLib.h>
#include <Library/QemuFwCfgLib.h>
#include <Library/SerialPortLib.h>
#include <Library/TdxLib.h>
#include <Library/UefiBootServicesTableLib.h>
#include <Library/UefiLib.h>
#include <Library/UefiRuntimeServicesTableLib.h>
#include <Protocol/Bds.h>
#include <Protocol/CcMeasurement.h>
#include <Protocol/PciRootBridgeIo.h>

#define MAX_KERNEL_SIZE  SIZE_256MB

// A confidential guest reads fw_cfg through a bounce buffer as large as the read.
#define READ_SIZE  SIZE_1MB

#pragma pack (1)
typedef struct {
  GUID      Guid;
  UINT16    Length;
  UINT8     Sha256[SHA256_DIGEST_SIZE];
} HASH_ENTRY;

// What QEMU writes for kernel-hashes=on. The page that holds it is in the launch digest.
typedef struct {
  GUID          Guid;
  UINT16        Length;
  HASH_ENTRY    CommandLine;
  HASH_ENTRY    Initrd;
  HASH_ENTRY    Kernel;
} HASH_TABLE;

typedef struct {
  VENDOR_DEVICE_PATH          Vendor;
  EFI_DEVICE_PATH_PROTOCOL    End;
} KERNEL_PATH;
#pragma pack ()

STATIC KERNEL_PATH  mKernelPath = {
  {
    { MEDIA_DEVICE_PATH, MEDIA_VENDOR_DP, { sizeof (VENDOR_DEVICE_PATH) } },
    QEMU_KERNEL_LOADER_FS_MEDIA_GUID
  },
  { END_DEVICE_PATH_TYPE, END_ENTIRE_DEVICE_PATH_SUBTYPE, { sizeof (EFI_DEVICE_PATH_PROTOCOL) } }
};

STATIC
VOID
Say (
  IN CONST CHAR8  *Text
  )
{
  SerialPortWrite ((UINT8 *)Text, AsciiStrLen (Text));
}

/** Never returns, even if the host ignores the request to switch off. **/
STATIC
VOID
Halt (
  IN CONST CHAR8  *Reason
  )
{
  SerialPortInitialize ();
  Say ("anchorite: stopped: the firmware halted, since ");
  Say (Reason);
  Say ("\r\n");
  gRT->ResetSystem (EfiResetShutdown, EFI_ABORTED, 0, NULL);
  CpuDeadLoop ();
}

/** Gives every PCI device its addresses. No driver for any device exists. **/
STATIC
VOID
EnumeratePci (
  VOID
  )
{
  EFI_HANDLE  *Bridges;
  UINTN       Count;
  UINTN       Index;

  if (EFI_ERROR (gBS->LocateHandleBuffer (ByProtocol, &gEfiPciRootBridgeIoProtocolGuid, NULL, &Count, &Bridges))) {
    Halt ("there is no PCI root bridge");
  }

  for (Index = 0; Index < Count; Index++) {
    gBS->ConnectController (Bridges[Index], NULL, NULL, FALSE);
  }

  FreePool (Bridges);
}

STATIC
UINT32
ReadSize (
  IN FIRMWARE_CONFIG_ITEM  Item
  )
{
  QemuFwCfgSelectItem (Item);
  return QemuFwCfgRead32 ();
}

STATIC
VOID
ReadItem (
  IN  FIRMWARE_CONFIG_ITEM  Item,
  IN  UINTN                 Size,
  OUT UINT8                 *Buffer
  )
{
  UINTN  Done;

  QemuFwCfgSelectItem (Item);
  for (Done = 0; Done < Size; Done += READ_SIZE) {
    QemuFwCfgReadBytes (MIN (Size - Done, READ_SIZE), Buffer + Done);
  }
}

/** Copies the kernel into private memory, where the host cannot change it after it is hashed. **/
STATIC
UINT8 *
ReadKernel (
  OUT UINTN  *Size
  )
{
  UINTN  SetupSize;
  UINT8  *Kernel;

  if (!QemuFwCfgIsAvailable ()) {
    Halt ("there is no fw_cfg device");
  }

  // An empty command line still has its NUL.
  if (ReadSize (QemuFwCfgItemCommandLineSize) > 1) {
    Halt ("the host added a command line");
  }

  if (ReadSize (QemuFwCfgItemInitrdSize) != 0) {
    Halt ("the host added an initrd");
  }

  SetupSize = ReadSize (QemuFwCfgItemKernelSetupSize);
  *Size     = SetupSize + ReadSize (QemuFwCfgItemKernelSize);
  if (*Size == 0) {
    Halt ("the host gave no kernel");
  }

  Kernel = *Size > MAX_KERNEL_SIZE ? NULL : AllocatePool (*Size);
  if (Kernel == NULL) {
    Halt ("the kernel does not fit in memory");
  }

  ReadItem (QemuFwCfgItemKernelSetupData, SetupSize, Kernel);
  ReadItem (QemuFwCfgItemKernelData, *Size - SetupSize, Kernel + SetupSize);
  return Kernel;
}

#ifdef ANCHORITE_SNP

/** Requires the very table that describes this kernel with no command line and no initrd. **/
STATIC
VOID
RequireMeasurement (
  IN CONST UINT8  *Kernel,
  IN UINTN        Size
  )
{
  STATIC HASH_TABLE  Expected = {
    { 0x9438d606, 0x4f22, 0x4cc9, { 0xb4, 0x79, 0xa7, 0x93, 0xd4, 0x11, 0xfd, 0x21 } },
    sizeof (HASH_TABLE),
    { { 0x97d02dd8, 0xbd20, 0x4c94, { 0xaa, 0x78, 0xe7, 0x71, 0x4d, 0x36, 0xab, 0x2a } }, sizeof (HASH_ENTRY) },
    { { 0x44baf731, 0x3a2f, 0x4bd7, { 0x9a, 0xf1, 0x41, 0xe2, 0x91, 0x69, 0x78, 0x1d } }, sizeof (HASH_ENTRY) },
    { { 0x4de79437, 0xabd2, 0x427f, { 0xb8, 0x35, 0xd5, 0xb1, 0x72, 0xd2, 0x04, 0x5b } }, sizeof (HASH_ENTRY) },
  };
  CONST HASH_TABLE   *Table;

  Table = (CONST HASH_TABLE *)(UINTN)FixedPcdGet32 (PcdQemuHashTableBase);
  if (!CompareGuid (&Table->Guid, &Expected.Guid)) {
    Halt ("there is no hash table (launch with kernel-hashes=on)");
  }

  if (!Sha256HashAll ("", 1, Expected.CommandLine.Sha256) ||
      !Sha256HashAll ("", 0, Expected.Initrd.Sha256) ||
      !Sha256HashAll (Kernel, Size, Expected.Kernel.Sha256) ||
      (CompareMem (Table, &Expected, sizeof (Expected)) != 0))
  {
    Halt ("the kernel does not match the hash table");
  }
}

#else

/** Requires that LoadImage will extend RTMR1. Outside a trust domain this is a test boot. **/
STATIC
VOID
RequireMeasurement (
  IN CONST UINT8  *Kernel,
  IN UINTN        Size
  )
{
  VOID  *Protocol;

  if (!TdIsEnabled ()) {
    return;
  }

  // Without the protocol, LoadImage measures nothing, and any kernel could forge RTMR1.
  if (EFI_ERROR (gBS->LocateProtocol (&gEfiCcMeasurementProtocolGuid, NULL, &Protocol))) {
    Halt ("the kernel cannot be measured");
  }

  // TDX does not measure the count, and further vCPUs would poll memory that the kernel reuses.
  if (TdVCpuNum () != 1) {
    Halt ("a trust domain must have one vCPU");
  }
}

#endif

STATIC
VOID
EFIAPI
Boot (
  IN EFI_BDS_ARCH_PROTOCOL  *This
  )
{
  UINT8       *Kernel;
  UINTN       Size;
  EFI_HANDLE  Image;

  // Until the end of DXE is signalled, LoadImage refuses everything from outside the firmware.
  EnumeratePci ();
  EfiEventGroupSignal (&gEfiEndOfDxeEventGroupGuid);

  Kernel = ReadKernel (&Size);
  RequireMeasurement (Kernel, Size);
  if (EFI_ERROR (gBS->LoadImage (FALSE, gImageHandle, &mKernelPath.Vendor.Header, Kernel, Size, &Image))) {
    Halt ("the kernel is not an EFI application that fits in memory");
  }

  FreePool (Kernel);

  // RTMR1 is predicted for this order: the image, then the events of ReadyToBoot.
  EfiSignalEventReadyToBoot ();
  gBS->StartImage (Image, NULL, NULL);
  Halt ("the kernel returned");
}

EFI_STATUS
EFIAPI
BootEntry (
  IN EFI_HANDLE        ImageHandle,
  IN EFI_SYSTEM_TABLE  *SystemTable
  )
{
  STATIC EFI_BDS_ARCH_PROTOCOL  Bds = { Boot };

  return gBS->InstallMultipleProtocolInterfaces (&ImageHandle, &gEfiBdsArchProtocolGuid, &Bds, NULL);
}
