<PAMDataset>
  <PAMRasterBand band="1">
    <Description>SWIR</Description>
    <Metadata>
      <MDI key="STATISTICS_MINIMUM">33</MDI>
      <MDI key="STATISTICS_MAXIMUM">3406</MDI>
      <MDI key="STATISTICS_MEAN">1418.2148640951</MDI>
      <MDI key="STATISTICS_STDDEV">913.18417518351</MDI>
      <MDI key="STATISTICS_VALID_PERCENT">100</MDI>
    </Metadata>
  </PAMRasterBand>
</PAMDataset>
