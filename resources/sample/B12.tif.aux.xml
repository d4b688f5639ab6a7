<PAMDataset>
  <PAMRasterBand band="1">
    <Description>B12</Description>
    <Metadata>
      <MDI key="STATISTICS_MINIMUM">5</MDI>
      <MDI key="STATISTICS_MAXIMUM">3087</MDI>
      <MDI key="STATISTICS_MEAN">783.66877746582</MDI>
      <MDI key="STATISTICS_STDDEV">597.39101869957</MDI>
      <MDI key="STATISTICS_VALID_PERCENT">100</MDI>
    </Metadata>
  </PAMRasterBand>
</PAMDataset>
