<PAMDataset>
  <PAMRasterBand band="1">
    <Description>B11</Description>
    <Metadata>
      <MDI key="STATISTICS_MINIMUM">33</MDI>
      <MDI key="STATISTICS_MAXIMUM">3406</MDI>
      <MDI key="STATISTICS_MEAN">1309.6249389648</MDI>
      <MDI key="STATISTICS_STDDEV">885.92327888822</MDI>
      <MDI key="STATISTICS_VALID_PERCENT">100</MDI>
    </Metadata>
  </PAMRasterBand>
</PAMDataset>
