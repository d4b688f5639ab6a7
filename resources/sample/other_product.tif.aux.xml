<PAMDataset>
  <PAMRasterBand band="1">
    <Description>rain</Description>
    <Metadata>
      <MDI key="STATISTICS_MINIMUM">0</MDI>
      <MDI key="STATISTICS_MAXIMUM">57.1875</MDI>
      <MDI key="STATISTICS_MEAN">1.6021915011936</MDI>
      <MDI key="STATISTICS_STDDEV">4.7084153375405</MDI>
      <MDI key="STATISTICS_VALID_PERCENT">100</MDI>
    </Metadata>
  </PAMRasterBand>
</PAMDataset>
