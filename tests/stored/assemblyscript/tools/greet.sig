{
  "version": 1,
  "voucher": {
    "signer": "ed25519:8eeda0d04df533388be21053dba13ec49093de03b4fb23ea19b62e3376211e3b",
    "level": "declared",
    "manifest": "ebc454f548d17fe064cb19ebdcd087254077a0164a70e7c8c2e0a6bd97dc5814",
    "code": "fc809dcfd1cbf00100d31d39e49e99451bd388202c55c50f7edb4844187cd075"
  },
  "signature": "fffefde89df7572927b28b40fd166b7f7f7e7cb23ec03bc2b7594a1d16667279e91ed3c31b9c160e1477b9dc87d4b69fc6dbcde0eeee98b608123dc0fff2470e"
}
